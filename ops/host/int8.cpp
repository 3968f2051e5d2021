// GGUF's blocks times x in int8, for AVX2 and AVX-512 alike. Decoding a run takes vectors of 16 bytes, for which a
// processor has more ports while no wider one than 32 is in use. The commonest types have loops of their own.
#ifdef __x86_64__
#include <immintrin.h>

#include <cmath>

#define FERRY_HOST_TARGET __attribute__((target("avx2,fma,f16c")))
#include "ops/common/gguf_blocks.hpp"
#include "ops/host/vectors.hpp"

namespace ferry::host {
namespace {

// Two runs of x.
struct alignas(32) Rounded {
  __m256i codes;
  __m256i biases;             // the type's, times the sum of each two codes
  float scale, sums[2], sum;  // the sums are of the rounded values, by run and in all
};
static_assert(sizeof(Rounded) <= kStep * sizeof(float) && kStep == 2 * gguf::kRunValues);

FERRY_HOST_INLINE __m128 halves_added(__m256 v) { return _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1); }
FERRY_HOST_INLINE float total_of(__m128 v) { return (v[0] + v[2]) + (v[1] + v[3]); }
FERRY_HOST_INLINE float half_total(__m256 v, int half) {
  v += _mm256_permute_ps(v, 0x4E);
  return (v + _mm256_movehdup_ps(v))[4 * half];
}

// An infinity or a NaN makes the scale NaN.
FERRY_HOST_TARGET void round_step(Type type, const std::byte* x, short bias, Rounded& to) {
  __m256 values[4];
  __m256i peaks = {};
  for (int i = 0; i < 4; ++i) {
    values[i] = type == Type::f32
                    ? load_vector<__m256>(x + 32 * i)
                    : __m256(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_vector<__m128i>(x + 16 * i)), 16));
    peaks = _mm256_max_epi32(peaks, __m256i(values[i]) & _mm256_set1_epi32(0x7FFFFFFF));
  }
  __m128i peak = _mm_max_epi32(_mm256_castsi256_si128(peaks), _mm256_extracti128_si256(peaks, 1));
  peak = _mm_max_epi32(peak, _mm_shuffle_epi32(peak, 0x4E)), peak = _mm_max_epi32(peak, _mm_shuffle_epi32(peak, 0xB1));
  const auto bits = std::uint32_t(_mm_cvtsi128_si32(peak));
  to.scale = bits < kInfinityBits ? greater(float_of(bits) / 127, 0x1p-126f) : float_of(kNanBits);
  __m256i whole[4];
  for (int i = 0; i < 4; ++i) whole[i] = _mm256_cvtps_epi32(values[i] * (1 / to.scale));
  to.codes = _mm256_permutevar8x32_epi32(
      _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3])),
      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), to.codes);
  const __m256 sums = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  to.biases = _mm256_mullo_epi16(pairs, _mm256_set1_epi16(bias));
  to.sums[0] = total_of(_mm256_castps256_ps128(sums)) * to.scale,
  to.sums[1] = total_of(_mm256_extractf128_ps(sums, 1)) * to.scale;
  to.sum = to.sums[0] + to.sums[1];
}

// Of two rows, one in each half.
FERRY_HOST_INLINE __m256i halves_at(const std::byte* const (&blocks)[2], int at) {
  return _mm256_set_m128i(load_vector<__m128i>(blocks[1] + at), load_vector<__m128i>(blocks[0] + at));
}
FERRY_HOST_INLINE __m256i words_at(const std::byte* const (&blocks)[2], int at) {
  return _mm256_blend_epi32(_mm256_set1_epi32(load_vector<int>(blocks[0] + at)),
                            _mm256_set1_epi32(load_vector<int>(blocks[1] + at)), 0xF0);
}
// The f16 that starts the blocks, or the next.
FERRY_HOST_INLINE __m256 units_of(const std::byte* const (&blocks)[2], int which) {
  const __m128i words =
      _mm_blend_epi32(_mm_set1_epi32(load_vector<int>(blocks[0])), _mm_set1_epi32(load_vector<int>(blocks[1])), 0xC);
  const auto first = 0x0001000100010001 * (0x0100 + 0x0202 * which);
  return _mm256_cvtph_ps(_mm_shuffle_epi8(words, _mm_set_epi64x(first + 0x0808080808080808, first)));
}
FERRY_HOST_INLINE __m256i twice(const __m256i& pair, int half) {
  return _mm256_broadcastsi128_si256(load_vector<__m128i>(reinterpret_cast<const std::byte*>(&pair) + 16 * half));
}
FERRY_HOST_INLINE __m256i nibbles(__m256i bytes, int which) {
  return (which ? _mm256_srli_epi16(bytes, 4) : bytes) & _mm256_set1_epi8(15);
}
// Codes of up to 6 bits leave room in 16 for a sum of four products.
FERRY_HOST_INLINE __m256i fours(__m256i low, __m256i high, const Rounded& x) {
  return _mm256_add_epi16(_mm256_maddubs_epi16(low, twice(x.codes, 0)), _mm256_maddubs_epi16(high, twice(x.codes, 1)));
}

// Each of these adds the products of one block of two rows. With a row in each half of a vector, all that follows the
// products of bytes is done half as often.
template <class F>
struct NibblePairs {
  static FERRY_HOST_INLINE void rearrange(Rounded* x) {
    x->biases = _mm256_add_epi16(twice(x->biases, 0), twice(x->biases, 1)), x->sum /= 4;
  }

  FERRY_HOST_INLINE void add(const std::byte* const (&blocks)[2], const Rounded* x) {
    constexpr int kNibblesAt = F::kBytes - 16;
    const __m256i bytes = halves_at(blocks, kNibblesAt);
    __m256i codes[] = {nibbles(bytes, 0), nibbles(bytes, 1)};
    FERRY_HOST_UNROLL for (int r = 0; r < 2 && kNibblesAt > 4; ++r) {  // the fifth bits come just before
      constexpr Index kEach = 0x0101010101010101;
      const __m256i own = _mm256_set1_epi64x(Index(0x8040201008040201));
      const __m256i places = _mm256_setr_epi64x(2 * r * kEach, (2 * r + 1) * kEach, 2 * r * kEach, (2 * r + 1) * kEach);
      codes[r] |= _mm256_cmpeq_epi8(_mm256_shuffle_epi8(words_at(blocks, kNibblesAt - 4), places) & own, own) &
                  _mm256_set1_epi8(16);
    }
    __m256i sums = fours(codes[0], codes[1], *x);
    if constexpr (F::kBias > 0) sums = _mm256_sub_epi16(sums, x->biases);
    const __m256 products = _mm256_cvtepi32_ps(_mm256_madd_epi16(sums, _mm256_set1_epi16(1)));
    dots = _mm256_fmadd_ps(products * x->scale, units_of(blocks, 0), dots);
    if constexpr (F::kOffsetUnitAt >= 0) dots = _mm256_fmadd_ps(_mm256_set1_ps(x->sum), units_of(blocks, 1), dots);
  }
  FERRY_HOST_INLINE float total(int row) const { return half_total(dots, row); }

  __m256 dots = {};
};

struct Q4KPairs {
  // The type has no bias, so that place takes the sums of a block's steps.
  static FERRY_HOST_INLINE void rearrange(Rounded* x) {
    __m256 sums = {};
    for (int step = 0; step < 8; ++step) sums[step] = x[step].sum;
    x->biases = __m256i(sums);
  }

  FERRY_HOST_INLINE void add(const std::byte* const (&blocks)[2], const Rounded* x) {
    // As gguf::with_six_bit_scales. The words are four scales, four offsets, and the next four of each.
    const __m256i header = halves_at(blocks, 0), firsts = _mm256_shuffle_epi32(header, 0x99);
    const __m256i rest =
        nibbles(_mm256_srlv_epi32(_mm256_shuffle_epi32(header, 0xFF), _mm256_set1_epi64x(Index{4} << 32)), 0);
    const __m256i sixes = _mm256_blend_epi32(firsts & _mm256_set1_epi8(63),
                                             rest | (_mm256_srli_epi32(firsts, 2) & _mm256_set1_epi8(48)), 0xCC);
    __m256 own[2] = {}, offsets = {};
    FERRY_HOST_UNROLL for (int step = 0; step < 8; ++step) {
      const int at = 16 + step / 2 * 32;
      const __m256i sums =
          fours(nibbles(halves_at(blocks, at), step % 2), nibbles(halves_at(blocks, at + 16), step % 2), x[step]);
      const __m256i scales = _mm256_shuffle_epi8(sixes, _mm256_set1_epi16(short(0x8000 + step + step / 4 * 4)));
      own[step % 2] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(_mm256_madd_epi16(sums, scales)),
                                      _mm256_set1_ps(x[step].scale), own[step % 2]);
    }
    FERRY_HOST_UNROLL for (int half = 0; half < 2; ++half) {
      const __m256i places =
          _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3), _mm256_set1_epi32(int(0x80808004 + 8 * half)));
      offsets = _mm256_fmadd_ps(_mm256_cvtepi32_ps(_mm256_shuffle_epi8(sixes, places)), __m256(twice(x->biases, half)),
                                offsets);
    }
    dots = _mm256_fnmadd_ps(offsets, units_of(blocks, 1), _mm256_fmadd_ps(own[0] + own[1], units_of(blocks, 0), dots));
  }
  FERRY_HOST_INLINE float total(int row) const { return half_total(dots, row); }

  __m256 dots = {};
};

// For any type, from its description.
template <class F>
struct DescribedPairs {
  static constexpr int kSteps = F::kRuns / 2;
  static constexpr bool kOffsets = F::kOffsetUnitAt >= 0;

  static FERRY_HOST_INLINE void rearrange(Rounded*) {}

  // The instruction takes one operand as unsigned, so a signed code gives its sign to x.
  static FERRY_HOST_INLINE __m256 multiply(const gguf::Run& low, const gguf::Run& high, const Rounded& x) {
    __m256i codes = _mm256_set_m128i(__m128i(high.codes), __m128i(low.codes));
    if constexpr (F::kLevels.low != 0) {
      const auto first = Index(F::kLevels.low), second = Index(F::kLevels.high);
      codes = _mm256_shuffle_epi8(_mm256_setr_epi64x(first, second, first, second), codes);
    }
    __m256i pairs = F::kBias > 0 || kOffsets
                        ? _mm256_maddubs_epi16(codes, x.codes)
                        : _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x.codes, codes));
    if constexpr (F::kBias > 0) pairs = _mm256_sub_epi16(pairs, x.biases);
    const __m256i scales = is_known(low.scale == high.scale)
                               ? _mm256_set1_epi16(short(low.scale))
                               : _mm256_set_m128i(_mm_set1_epi16(short(high.scale)), _mm_set1_epi16(short(low.scale)));
    return _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, scales));
  }
  static FERRY_HOST_INLINE bool is_known(bool fact) { return __builtin_constant_p(fact) && fact; }

  static FERRY_HOST_INLINE __m256 unit_at(const std::byte* block, int at) {
    return _mm256_cvtph_ps(_mm_set1_epi16(short(F::u16(block, at))));
  }

  static FERRY_HOST_INLINE void add_block(const std::byte* block, const Rounded* x, __m256& dots, float& rest) {
    __m256 unit, own = {};
    if constexpr (F::kUnitAt < 0) {
      unit = _mm256_set1_ps(F::power(block));
    } else {
      unit = unit_at(block, F::kUnitAt) * F::kFactor;
    }
    float offsets = -0.0f;
    FERRY_HOST_UNROLL for (int step = 0; step < kSteps; ++step) {
      const gguf::Run low = F::run(block, 2 * step), high = F::run(block, 2 * step + 1);
      const __m256 products = multiply(low, high, x[step]), scale = _mm256_set1_ps(x[step].scale);
      own = step == 0 ? products * scale : _mm256_fmadd_ps(products, scale, own);
      offsets += is_known(low.offset == high.offset)
                     ? float(low.offset) * x[step].sum
                     : float(low.offset) * x[step].sums[0] + float(high.offset) * x[step].sums[1];
    }
    dots = _mm256_fmadd_ps(own, unit, dots);
    if constexpr (kOffsets) rest += offsets * unit_at(block, F::kOffsetUnitAt)[0];
  }

  FERRY_HOST_INLINE void add(const std::byte* const (&blocks)[2], const Rounded* x) {
    add_block(blocks[0], x, dots[0], rests[0]), add_block(blocks[1], x, dots[1], rests[1]);
  }
  FERRY_HOST_INLINE float total(int row) const { return total_of(halves_added(dots[row])) + rests[row]; }

  __m256 dots[2] = {};
  float rests[2] = {};
};

template <class F>
struct Int8Loops {
  static constexpr int kSteps = F::kRuns / 2;
  using Pairs = std::conditional_t<F::kType == Type::q4_k, Q4KPairs,
                                   std::conditional_t<(F::kType <= Type::q5_1), NibblePairs<F>, DescribedPairs<F>>>;

  static FERRY_HOST_TARGET void arrange(Type type, const void* x, Index columns, float* arranged) {
    auto* steps = reinterpret_cast<Rounded*>(arranged);
    for (Index step = 0; step < columns / kStep; ++step)
      round_step(type, static_cast<const std::byte*>(x) + step * kStep * size_of(type), F::kBias, steps[step]);
    for (Index step = 0; step < columns / kStep; step += kSteps) Pairs::rearrange(steps + step);
  }

  // Two rows that lie far apart are read together, as memory serves two streams faster than one.
  static FERRY_HOST_TARGET void stream(const Patch& patch, const float* arranged, float* sums) {
    const Index half = ceil_div(patch.rows, 2), blocks = patch.columns / (kStep * kSteps);
    const Index skipped = patch.first_column / (kStep * kSteps) * F::kBytes;
    for (Index row = 0; row < half; ++row) {
      const std::byte* starts[] = {patch.values(row) + skipped,
                                   patch.values(lesser(row + half, patch.rows - 1)) + skipped};
      Pairs pairs;
#pragma GCC unroll 1
      for (Index block = 0; block < blocks; ++block) {
        const std::byte* const own[] = {starts[0] + block * F::kBytes, starts[1] + block * F::kBytes};
        FERRY_HOST_UNROLL for (int at = 0; at < F::kBytes; at += kCacheLine) prefetch(own[0], at + kAhead),
            prefetch(own[1], at + kAhead);
        pairs.add(own, reinterpret_cast<const Rounded*>(arranged) + block * kSteps);
      }
      sums[row * kRegisterTokens] += pairs.total(0);
      if (row + half < patch.rows) sums[(row + half) * kRegisterTokens] += pairs.total(1);
    }
  }
};

template <int... kIndex>
constexpr std::array<FormatLoops, kGgufTypes> all_loops(std::integer_sequence<int, kIndex...>) {
  return {
      FormatLoops{Int8Loops<gguf::FormatAt<kIndex>>::arrange, {Int8Loops<gguf::FormatAt<kIndex>>::stream}, nullptr}...};
}

}  // namespace

constinit const GgufTable kInt8OfAvx2 = all_loops(gguf::AllFormats{});

}  // namespace ferry::host
#endif
