// What NVIDIA's GPUs share of tile.hpp and flags.hpp, on mma.sync.
#pragma once

#include "offload/arch/ptx.hpp"

namespace ferry::tile {

using Mma = mma::Nvidia<bf16>;
constexpr int kWaveWidth = Mma::kLanes, kLines = Mma::kColumns, kStrips = Mma::kRuns, kLineStep = Mma::kRowStep;
using Fragment = Strips<kStrips>;

FERRY_DEVICE int lane() { return int(threadIdx.x % kWaveWidth); }
FERRY_DEVICE int line() { return Mma::b_row(threadIdx.x % kWaveWidth); }
FERRY_DEVICE int line_lane() { return int(threadIdx.x % 4); }
FERRY_DEVICE int strip_column(int word) { return 2 * line_lane() + 8 * word; }
FERRY_DEVICE int sum_column(int r) { return Mma::sum_column(threadIdx.x, r); }

template <class T>
FERRY_DEVICE T shuffle(T value, int from) {
  return __builtin_bit_cast(T, ptx::shfl_idx(__builtin_bit_cast(Word, value), from));
}
template <class T>
FERRY_DEVICE T shuffle_xor(T value, int mask) {
  return __builtin_bit_cast(T, ptx::shfl_bfly(__builtin_bit_cast(Word, value), mask));
}
FERRY_DEVICE std::uint64_t ballot(bool condition) { return ptx::vote_ballot(condition); }
FERRY_DEVICE int wave_sum(int value) { return ptx::redux_add(value); }
FERRY_DEVICE Word wave_max(Word value) { return ptx::redux_max(value); }
FERRY_DEVICE int uniform(int value) { return value; }

template <int kCount>
FERRY_DEVICE void multiply_add(Sums* sums, const Fragment& a, const Quad (&b)[kCount]) {
  const Word *upper = a.strip[0].word, *lower = a.strip[1].word;
#pragma unroll
  for (int j = 0; j < 2 * kCount; ++j) {
    const int i = j % kCount, w = j / kCount * 2;
    matrix::mma_m16n8k16(bf16{}, sums[i], {{upper[w], lower[w], upper[w + 1], lower[w + 1]}},
                         {{b[i].word[w], b[i].word[w + 1]}});
  }
}

constexpr float kFp8Max = 448, kOcpFactor = 1;
constexpr Word kQuickFp4Scales = 128;

FERRY_DEVICE float quick_exp2(float value) { return ptx::ex2_approx(value); }
FERRY_DEVICE float quick_reciprocal(float value) { return ptx::rcp_approx(value); }
FERRY_DEVICE float quick_rsqrt(float value) { return ptx::rsqrt_approx(value); }
FERRY_DEVICE Word pack_bf16(float low, float high) { return ptx::cvt_bf16x2(high, low); }

FERRY_DEVICE Word look_up(Dual table, Word codes) {
  const Word low = codes & 0x07070707;
  return ptx::prmt(table.word[0], table.word[1], ptx::prmt(low | low >> 4, 0, 0x20));
}
FERRY_DEVICE Dual interleave(Word even, Word odd) {
  return {{ptx::prmt(even, odd, 0x5140), ptx::prmt(even, odd, 0x7362)}};
}
FERRY_DEVICE int anew(int value) { return ptx::opaque(value); }
FERRY_DEVICE int dot_bytes(Word a, Word b, int sum) { return ptx::dp4a(a, b, sum); }
FERRY_DEVICE float low_f16(Word pair) { return ptx::cvt_f32_f16(pair); }

FERRY_DEVICE Word low_halves(Word first, Word second) { return ptx::prmt(first, second, 0x5410); }
FERRY_DEVICE Word high_halves(Word first, Word second) { return ptx::prmt(first, second, 0x7632); }

FERRY_DEVICE Word multiply_pairs(Word a, Word b);

// Narrow codes are moved to the bottom of a bf16's exponent, subnormals included, and one product mends the bias.
constexpr Word power_pair(Word exponent) { return (exponent + 127) * 0x00800080; }

FERRY_DEVICE Dual ocp_to_bf16(Word bytes, Word factors = power_pair(120)) {
  const auto pair = [&](Word sign_extending) {
    return multiply_pairs(ptx::prmt(bytes, 0, sign_extending) << 4 & 0x87F087F0, factors);
  };
  return {{pair(0x9180), pair(0xB3A2)}};
}

FERRY_DEVICE Dual scaled_ocp_to_bf16(Word bytes, float scale) {
  const Dual pairs = ocp_to_bf16(bytes);
  const Word factors = pack_bf16(scale, scale);
  return {{multiply_pairs(pairs.word[0], factors), multiply_pairs(pairs.word[1], factors)}};
}

// A scale up to 2 fits in one factor with the bias of 2^126.
template <bool kQuick>
struct Fp4Scale {
  Word pair;
};
template <bool kQuick>
FERRY_DEVICE Fp4Scale<kQuick> fp4_scale(Word byte) {
  return {kQuick ? power_pair(byte - 1) : (bits_of(from_e8m0(byte)) >> 16) * 0x10001};
}

template <bool kQuick>
FERRY_DEVICE Quad fp4_to_bf16(Word codes, Fp4Scale<kQuick> scale) {
  Quad values;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    // A code at the top of a byte, with its sign extended, is two bits short of its place.
    const Word pair = ptx::prmt(codes << 4, codes, 0xC480 + 0x1111 * i) << 2 & 0x81C081C0;
    values.word[i] = multiply_pairs(kQuick ? pair : multiply_pairs(pair, power_pair(126)), scale.pair);
  }
  return values;
}

// Without the product that mends the bias. The matrix instructions take subnormals.
constexpr int kSmallOcp = -120, kSmallFp4 = -126;
FERRY_DEVICE Dual ocp_to_small_bf16(Word bytes) {
  return {{ptx::prmt(bytes, 0, 0x9180) << 4 & 0x87F087F0, ptx::prmt(bytes, 0, 0xB3A2) << 4 & 0x87F087F0}};
}
// Codes that are 16 bits apart make a pair without being moved. The two of a byte part from their signs together.
FERRY_DEVICE Quad fp4_to_small_bf16(Word codes) {
  const auto spread = [](Word signs, Word rest) { return ptx::select_bits(0x88008800, signs, rest); };
  const Word low = spread(codes << 8, codes << 2), high = spread(codes, codes >> 6);
  return {{low << 4 & 0x81C081C0, low & 0x81C081C0, high << 4 & 0x81C081C0, high & 0x81C081C0}};
}
constexpr int kRaised = 64;
FERRY_DEVICE Word raised(Word pair) { return multiply_pairs(pair, power_pair(kRaised)); }

template <bool kQuick>
FERRY_DEVICE Quad fp4_to_shuffled_bf16(Word codes, Fp4Scale<kQuick> scale) {
  Quad values = fp4_to_small_bf16(codes);
#pragma unroll
  for (Word& pair : values.word)
    pair = multiply_pairs(kQuick ? pair : multiply_pairs(pair, power_pair(126)), scale.pair);
  return values;
}
FERRY_DEVICE Quad shuffled_as_fp4(const Quad& x) {
  return {{ptx::prmt(x.word[0], x.word[2], 0x5410), ptx::prmt(x.word[0], x.word[2], 0x7632),
           ptx::prmt(x.word[1], x.word[3], 0x5410), ptx::prmt(x.word[1], x.word[3], 0x7632)}};
}

FERRY_DEVICE Dual half_shuffled_as_fp4(const Dual& half) {
  const bool upper = threadIdx.x % 2;
  const Word other = shuffle_xor(upper ? half.word[0] : half.word[1], 1);
  const Word first = upper ? other : half.word[0], second = upper ? half.word[1] : other;
  return {{low_halves(first, second), high_halves(first, second)}};
}
FERRY_DEVICE Word times_pair(Word a, Word b) { return multiply_pairs(a, b); }

// Shared memory serves 16-byte reads to two lines at a time.
template <int kQuads>
constexpr int swizzle(int row) {
  return row % 2 * 4;
}
constexpr int kSwizzledQuads = 8, kRowPadding = 16;

// Each run of 8 lanes names the rows of one 8 x 8 block.
FERRY_DEVICE Quad load_strip(const bf16* tile, int stride) {
  return ptx::ldmatrix_x4(tile + lane() % 8 * stride + lane() / 8 * 8);
}

FERRY_DEVICE void load_transposed(const bf16* tile, int stride, Quad (&strips)[4]) {
#pragma unroll
  for (int j = 0; j < 4; ++j) strips[j] = ptx::ldmatrix_x4_trans(tile + lane() * stride + 8 * j);
}

FERRY_DEVICE Fragment to_fragment(const Sums* sums) {
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    fragment.strip[i % 2].word[i / 2] = pack_bf16(sums[i / 2].value[i % 2 * 2], sums[i / 2].value[i % 2 * 2 + 1]);
  return fragment;
}

FERRY_DEVICE Neighbours transposed_pair(const Sums* sums, int i) {
  const float* values = sums[i / 2].value + i % 2 * 2;
  return {values[0], values[1], i % 2, i / 2 * 8 + sum_column(0)};
}

FERRY_DEVICE Word shared_add(Word& counter, Word value) { return ptx::atom_add_shared(&counter, value); }
FERRY_DEVICE void barrier() { ptx::bar_sync(); }
FERRY_DEVICE void wave_barrier() { ptx::bar_warp_sync(); }

FERRY_DEVICE Quad load_once(const void* address) { return ptx::ld_no_allocate_v4(address); }
FERRY_DEVICE void prefetch(const void* address) { ptx::prefetch_l2(address); }
FERRY_DEVICE Word load_byte(const void* address) { return ptx::ld_u8(address); }

constexpr int kCopyBytes = 16;
FERRY_DEVICE void copy_async(void* to, const void* from, bool valid) {
  ptx::cp_async_16(static_cast<Quad*>(to) + lane(), from, valid ? 16 : 0);
}
FERRY_DEVICE void commit_copies() { ptx::cp_async_commit_group(); }
template <int kPending>
FERRY_DEVICE void wait_copies() {
  ptx::cp_async_wait_group<kPending>();
}

template <class Parameters>
FERRY_DEVICE const Parameters& reread(const Parameters& parameters) {
  return parameters;  // NOLINT(bugprone-return-const-ref-from-parameter): a kernel's argument outlives all
}

template <class T>
FERRY_DEVICE const T& unchanging(const T& object) {
  return object;  // NOLINT(bugprone-return-const-ref-from-parameter): it is in the device's memory
}

FERRY_DEVICE void finish_stores() {}
FERRY_DEVICE void release() { ptx::fence_acq_rel_gpu(); }
FERRY_DEVICE Word flag_load(const Word* flag) { return ptx::ld_relaxed_gpu(flag); }
FERRY_DEVICE void flag_store(Word* flag, Word value) { ptx::st_relaxed_gpu(flag, value); }
FERRY_DEVICE Word flag_add(Word* flag, Word value) { return ptx::atom_add_relaxed_gpu(flag, value); }
FERRY_DEVICE Quad load_tagged(const Quad* words) { return ptx::ld_relaxed_gpu_v4(words); }
FERRY_DEVICE void store_tagged(Quad* words, const Quad& value) { ptx::st_relaxed_gpu_v4(words, value); }
FERRY_DEVICE void store_tagged(Word* word, Word value) { ptx::st_relaxed_gpu(word, value); }
FERRY_DEVICE std::uint64_t load_tagged(const std::uint64_t* pair) { return ptx::ld_relaxed_sys(pair); }
FERRY_DEVICE void store_tagged(std::uint64_t* pair, std::uint64_t value) { ptx::st_relaxed_sys(pair, value); }
FERRY_DEVICE void pause() { ptx::nanosleep(20); }
FERRY_DEVICE Word nanoseconds() { return ptx::globaltimer_lo(); }

}  // namespace ferry::tile
