// What all of AMD's GPUs share of tile.hpp and flags.hpp. The file that includes it has chosen the `Mma`.
#pragma once

#include "offload/arch/amdgcn.hpp"

namespace ferry::tile {

constexpr int kWaveWidth = Mma::kLanes, kLines = Mma::kColumns, kStrips = Mma::kRuns, kLineStep = Mma::kRowStep;
using Fragment = Strips<kStrips>;

FERRY_DEVICE int lane() { return int(threadIdx.x % kWaveWidth); }
FERRY_DEVICE int line() { return Mma::b_row(threadIdx.x); }
FERRY_DEVICE int line_lane() { return int(threadIdx.x % kWaveWidth / 16); }
FERRY_DEVICE int strip_column(int word) { return 8 * line_lane() + 2 * word; }
FERRY_DEVICE int sum_column(int r) { return Mma::sum_column(threadIdx.x % kWaveWidth, r); }

template <class T>
FERRY_DEVICE T shuffle(T value, int from) {
  return __builtin_bit_cast(T, amdgcn::ds_bpermute(4 * from, __builtin_bit_cast(Word, value)));
}
template <class T>
FERRY_DEVICE T shuffle_xor(T value, int mask) {
  return shuffle(value, lane() ^ mask);
}
FERRY_DEVICE std::uint64_t ballot(bool condition) { return amdgcn::ballot(condition); }
FERRY_DEVICE int uniform(int value) { return int(amdgcn::readfirstlane(Word(value))); }

FERRY_DEVICE Dual half_of(const Quad& quad, int half) { return {{quad.word[2 * half], quad.word[2 * half + 1]}}; }
FERRY_DEVICE Word look_up(Dual table, Word codes) {
  return amdgcn::v_perm(table.word[1], table.word[0], codes & 0x07070707);
}
FERRY_DEVICE Dual interleave(Word even, Word odd) {
  return {{amdgcn::v_perm(odd, even, 0x05010400), amdgcn::v_perm(odd, even, 0x07030602)}};
}
FERRY_DEVICE int anew(int value) { return amdgcn::opaque(value); }
FERRY_DEVICE int dot_bytes(Word a, Word b, int sum) { return amdgcn::v_dot4_i32_i8(a, b, sum); }
FERRY_DEVICE float low_f16(Word pair) { return amdgcn::cvt_f32_f16(pair); }

FERRY_DEVICE Word low_halves(Word first, Word second) { return amdgcn::v_perm(second, first, 0x05040100); }
FERRY_DEVICE Word high_halves(Word first, Word second) { return amdgcn::v_perm(second, first, 0x07060302); }

FERRY_DEVICE Dual truncate_to_bf16(const Four& four) {
  const auto pair = [&](int i) { return high_halves(bits_of(four.value[i]), bits_of(four.value[i + 1])); };
  return {{pair(0), pair(2)}};
}

FERRY_DEVICE Four ocp_to_f32(Word bytes);
FERRY_DEVICE Four times(const Four& four, float factor) { return amdgcn::pk_mul_f32(four, factor); }
FERRY_DEVICE Dual scaled_ocp_to_bf16(Word bytes, float scale) {
  return truncate_to_bf16(times(ocp_to_f32(bytes), scale));
}

#ifndef FERRY_LACKS_FP8
FERRY_DEVICE Four fp8_to_f32(Word bytes) {
  const Dual low = amdgcn::cvt_pk_f32_fp8<false>(bytes), high = amdgcn::cvt_pk_f32_fp8<true>(bytes);
  return {{float_of(low.word[0]), float_of(low.word[1]), float_of(high.word[0]), float_of(high.word[1])}};
}
#endif

constexpr Word kQuickFp4Scales = 255;

FERRY_DEVICE float quick_exp2(float value) { return amdgcn::v_exp(value); }
FERRY_DEVICE float quick_reciprocal(float value) { return amdgcn::v_rcp(value); }
FERRY_DEVICE float quick_rsqrt(float value) { return amdgcn::v_rsq(value); }
FERRY_DEVICE Word pack_bf16(float low, float high);

FERRY_DEVICE Quad load_strip(const bf16* tile, int stride) {
  return *reinterpret_cast<const Quad*>(tile + line() * stride + 8 * line_lane());
}
constexpr int kRowPadding = kStripBytes / 2;

// A lane reads 4 columns of each of its 8 rows and turns them over by itself, so strip j has the columns 4 line + j.
FERRY_DEVICE void load_transposed(const bf16* tile, int stride, Quad (&strips)[4]) {
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    const bf16* row =
        tile + (2 * w / kSums * 16 + sum_column(0) + Mma::sum_column(0, 2 * w % kSums)) * stride + 4 * line();
    const Dual upper = *reinterpret_cast<const Dual*>(row),
               lower = *reinterpret_cast<const Dual*>(row + Mma::sum_column(0, 1) * stride);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      strips[2 * i].word[w] = low_halves(upper.word[i], lower.word[i]);
      strips[2 * i + 1].word[w] = high_halves(upper.word[i], lower.word[i]);
    }
  }
}

FERRY_DEVICE Fragment to_fragment(const Sums* sums) {
  Fragment fragment;
#pragma unroll
  for (int w = 0; w < 4; ++w)
    fragment.strip[0].word[w] =
        pack_bf16(sums[2 * w / kSums].value[2 * w % kSums], sums[2 * w / kSums].value[2 * w % kSums + 1]);
  return fragment;
}

FERRY_DEVICE Neighbours transposed_pair(const Sums* sums, int i) {
  const int r = i / 2, j = i % 2 * 2;
  return {sums[j].value[r], sums[j + 1].value[r], 0, 4 * sum_column(r) + j};
}

FERRY_DEVICE Word shared_add(Word& counter, Word value) { return amdgcn::ds_add(&counter, value); }

// From builtins, since older HIP headers' __syncthreads does not link against newer device libraries.
FERRY_DEVICE void barrier() {
  amdgcn::fence_release_workgroup();
  amdgcn::s_barrier();
  amdgcn::fence_acquire_workgroup();
}

using amdgcn::wave_barrier;

FERRY_DEVICE Quad load_once(const void* address) { return amdgcn::global_load_nontemporal(address); }
FERRY_DEVICE void prefetch(const void*) {}
FERRY_DEVICE Word load_byte(const void* address) { return *static_cast<const std::uint8_t*>(address); }

// The hardware counts single loads, not groups, so a wait is for all of them.
FERRY_DEVICE void commit_copies() {}
template <int kPending>
FERRY_DEVICE void wait_copies() {
  amdgcn::wait_for_loads();
}

FERRY_DEVICE void begin_kernel() {}
using amdgcn::reread, amdgcn::unchanging;

// From gfx942 on each chiplet has an L2 of its own, which a release writes back and an acquire invalidates. A release
// waits only for its own wave's stores, so the other waves finish theirs before the barrier.
FERRY_DEVICE void finish_stores() { amdgcn::wait_for_stores(); }
FERRY_DEVICE void release() {
  amdgcn::fence_release_agent();
  amdgcn::wait_for_stores();  // for the write-back: LLVM up to 22 drops that wait if no store is outstanding
}
FERRY_DEVICE void acquire() { amdgcn::fence_acquire_agent(); }
FERRY_DEVICE Word flag_load(const Word* flag) { return amdgcn::load_relaxed_agent(flag); }
FERRY_DEVICE void flag_store(Word* flag, Word value) { amdgcn::store_relaxed_agent(flag, value); }
FERRY_DEVICE Word flag_add(Word* flag, Word value) { return amdgcn::add_relaxed_agent(flag, value); }

// All of these have the system's scope, and the loads 8 bytes. By that the audit tells them from flags.
FERRY_DEVICE std::uint64_t load_tagged(const std::uint64_t* pair) { return amdgcn::load_relaxed_system(pair); }
FERRY_DEVICE void store_tagged(std::uint64_t* pair, std::uint64_t value) { amdgcn::store_relaxed_system(pair, value); }
FERRY_DEVICE void store_tagged(Word* word, Word value) { amdgcn::store_relaxed_system(word, value); }
FERRY_DEVICE Quad load_tagged(const Quad* words) {
  const auto* pairs = reinterpret_cast<const std::uint64_t*>(words);
  const std::uint64_t low = load_tagged(pairs), high = load_tagged(pairs + 1);
  return {{Word(low), Word(low >> 32), Word(high), Word(high >> 32)}};
}
FERRY_DEVICE void store_tagged(Quad* words, const Quad& value) {
#pragma unroll
  for (int i = 0; i < 2; ++i)
    store_tagged(reinterpret_cast<std::uint64_t*>(words) + i,
                 std::uint64_t{value.word[2 * i + 1]} << 32 | value.word[2 * i]);
}

FERRY_DEVICE void pause() { amdgcn::s_sleep(); }
FERRY_DEVICE Word nanoseconds() { return kTarget.tick_nanoseconds * amdgcn::s_memrealtime(); }

}  // namespace ferry::tile
