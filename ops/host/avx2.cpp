#ifdef __x86_64__
#include <immintrin.h>

#define FERRY_HOST_TARGET __attribute__((target("avx2,fma,f16c")))
#include "ops/host/make_loops.hpp"
#include "ops/host/mxfp4_tables.hpp"

namespace ferry::host {
namespace {

constexpr Mxfp4Bytes kTables;

struct Avx2 {
  static constexpr int kLanes = 8, kRegisters = 16, kPanelRows = 3;
  static constexpr const GgufTable* kInt8 = &kInt8OfAvx2;
  using Vector = float __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));
  using Doubles = double __attribute__((vector_size(32)));
  using Halves = std::uint16_t __attribute__((vector_size(16)));

  static FERRY_HOST_INLINE Vector fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
  static FERRY_HOST_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
  static FERRY_HOST_INLINE Vector sqrt(Vector v) { return _mm256_sqrt_ps(v); }
  static FERRY_HOST_INLINE Doubles sqrt(Doubles v) { return _mm256_sqrt_pd(v); }
  static FERRY_HOST_INLINE Vector max(Vector a, Vector b) { return _mm256_max_ps(a, b); }
  static FERRY_HOST_INLINE Doubles max(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }

  static FERRY_HOST_INLINE __m256i mask(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  static FERRY_HOST_INLINE Words load_words(const void* from, int count) {
    return Words(_mm256_maskload_epi32(static_cast<const int*>(from), mask(count)));
  }
  // A masked store is slow on AMD's processors.
  static FERRY_HOST_INLINE void store_words(void* to, int count, Words words) {
    auto* at = static_cast<std::byte*>(to);
    __m128i part = _mm256_castsi256_si128(__m256i(words));
    if (count & 4) store_vector(at, part), at += 16, part = _mm256_extracti128_si256(__m256i(words), 1);
    if (count & 2) store_vector(at, _mm_cvtsi128_si64(part)), at += 8, part = _mm_srli_si128(part, 8);
    if (count & 1) store_vector(at, _mm_cvtsi128_si32(part));
  }

  static FERRY_HOST_INLINE Words extend(Halves halves) { return Words(_mm256_cvtepu16_epi32(__m128i(halves))); }
  static FERRY_HOST_INLINE Halves truncate(Words words) {
    return Halves(
        _mm_packus_epi32(_mm256_castsi256_si128(__m256i(words)), _mm256_extracti128_si256(__m256i(words), 1)));
  }
  static FERRY_HOST_INLINE Halves narrow_f16(Vector v) { return Halves(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }

  // Keeps GCC from loading the value anew for each use.
  static FERRY_HOST_INLINE Vector in_register(Vector v) {
    asm("" : "+x"(v));
    return v;
  }

  static FERRY_HOST_INLINE Vector widen_f16(const void* values) {
    return _mm256_cvtph_ps(load_vector<__m128i>(values));
  }

  static FERRY_HOST_INLINE Vector splat_f16(std::uint16_t bits) { return _mm256_cvtph_ps(_mm_set1_epi16(short(bits))); }
  static FERRY_HOST_INLINE Vector widen_codes(gguf::Codes codes, int part) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(part == 0 ? __m128i(codes) : _mm_srli_si128(__m128i(codes), 8)));
  }
  static FERRY_HOST_INLINE gguf::Codes look_up(gguf::Levels levels, gguf::Codes codes) {
    return gguf::Codes(_mm_shuffle_epi8(_mm_set_epi64x(Index(levels.high), Index(levels.low)), __m128i(codes)));
  }

  // Extending the sign and shifting by 7 leaves an f16 with a stray copy of the sign in its exponent.
  static FERRY_HOST_INLINE Pair<Avx2> widen_fp8(const std::byte* values) {
    const auto halves =
        __m256i(Words(_mm256_slli_epi16(_mm256_cvtepi8_epi16(load_vector<__m128i>(values)), 7)) & 0xBF80BF80);
    return {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
  }

  static FERRY_HOST_INLINE __m256i load_twice(const void* address) {
    return _mm256_broadcastsi128_si256(load_vector<__m128i>(address));
  }

  // The lower half of a register takes the even columns, and the upper half the odd ones.
  static constexpr int mxfp4_column(int place) { return place % 4 * 4 + place / 8 * 2 + place / 4 % 2; }
  static FERRY_HOST_INLINE Pair<Avx2> widen_mxfp4(const std::byte* block, std::size_t scale, int pair) {
    const auto codes = __m256i(Words(load_twice(block)) >> Words{0, 0, 0, 0, 4, 4, 4, 4} & 0x0F0F0F0F);
    const __m256i low = _mm256_shuffle_epi8(load_twice(kTables.values[scale].low), codes);
    const __m256i high = _mm256_shuffle_epi8(load_twice(kTables.values[scale].high), codes);
    return split_bf16<Avx2>(Words(pair == 0 ? _mm256_unpacklo_epi8(low, high) : _mm256_unpackhi_epi8(low, high)));
  }
};

}  // namespace

constinit const InstructionSet kAvx2 = make_loops<Avx2>();

}  // namespace ferry::host
#endif
