// Takes the place of offload/arch/ptx.hpp.
#pragma once

#include "tests/emulator/include/shared_memory.hpp"
#include "tests/emulator/models/lanes.hpp"

namespace ferry::ptx {

using emulator::Element;
using emulator::Space;

FERRY_DEVICE void bar_sync() {
  emulator::complete(Space::shared);
  emulator::drain_stores();
  emulator::barrier();
}
FERRY_DEVICE void bar_warp_sync() { emulator::wave_barrier(); }
FERRY_DEVICE Word shfl_idx(Word value, int lane) { return emulator::exchange(value, lane); }
FERRY_DEVICE Word shfl_bfly(Word value, int mask) { return emulator::exchange(value, int(threadIdx.x) ^ mask); }
FERRY_DEVICE int redux_add(int value) {
  for (int mask = 1; mask < 32; mask *= 2) value += int(shfl_bfly(value, mask));
  return value;
}
FERRY_DEVICE Word redux_max(Word value) {
  for (int mask = 1; mask < 32; mask *= 2) value = greater(value, shfl_bfly(value, mask));
  return value;
}
FERRY_DEVICE Word vote_ballot(bool condition) { return Word(emulator::ballot(condition)); }

FERRY_DEVICE Word prmt(Word low, Word high, Word selector) { return emulator::prmt(low, high, selector); }
FERRY_DEVICE int opaque(int value) { return value; }
FERRY_DEVICE int dp4a(Word a, Word b, int sum) { return emulator::dot_bytes(a, b, sum); }
FERRY_DEVICE float cvt_f32_f16(Word bits) { return from_f16(std::uint16_t(bits)); }

FERRY_DEVICE Word cvt_bf16x2(float high, float low) {
  return emulator::encode_bf16(high) << 16 | emulator::encode_bf16(low);
}
FERRY_DEVICE std::uint16_t cvt_e4m3x2(float high, float low) {
  return emulator::encode_fp8(Element::e4m3, high, true) << 8 | emulator::encode_fp8(Element::e4m3, low, true);
}
FERRY_DEVICE Word mul_bf16x2(Word a, Word b) { return emulator::multiply_bf16_pairs(a, b); }
FERRY_DEVICE Word fma_bf16x2(Word a, Word b, Word c) {
  const auto half = [](Word pair, int shift) { return float_of(pair >> shift << 16); };
  const auto one = [&](int shift) {
    return emulator::encode_bf16(fmaf(half(a, shift), half(b, shift), half(c, shift)));
  };
  return one(16) << 16 | one(0);
}
FERRY_DEVICE float rcp_approx(float value) { return 1 / value; }
FERRY_DEVICE float rsqrt_approx(float value) { return 1 / sqrtf(value); }
FERRY_DEVICE float ex2_approx(float value) { return emulator::flushed_exp2(value); }

FERRY_DEVICE void mma_m16n8k32_e4m3(Sums& d, Word a0, Word a1, Word a2, Word a3, Word b0, Word b1) {
  d = __builtin_bit_cast(Sums, emulator::mma_sync<Element::e4m3>({a0, a1, a2, a3}, {b0, b1},
                                                                 __builtin_bit_cast(emulator::Registers<4>, d)));
}

FERRY_DEVICE Quad ldmatrix_x4(const void* row) { return __builtin_bit_cast(Quad, emulator::ldmatrix(row, false)); }
FERRY_DEVICE Quad ldmatrix_x4_trans(const void* row) { return __builtin_bit_cast(Quad, emulator::ldmatrix(row, true)); }

FERRY_DEVICE Quad ld_no_allocate_v4(const void* address) { return *static_cast<const Quad*>(address); }
FERRY_DEVICE void prefetch_l2(const void*) {}
FERRY_DEVICE Word ld_u8(const void* address) { return *static_cast<const std::uint8_t*>(address); }

FERRY_DEVICE void cp_async_16(void* to, const void* from, int bytes) { emulator::start_copy(to, from, 16, bytes); }
FERRY_DEVICE void cp_async_commit_group() { emulator::commit_copies(); }
template <int kPending>
FERRY_DEVICE void cp_async_wait_group() {
  emulator::wait_copies(kPending);
}

FERRY_DEVICE Word atom_add_shared(Word* address, Word value) { return emulator::shared_atomic_add(address, value); }

FERRY_DEVICE void fence_acq_rel_gpu() {
  emulator::acquire_fence();
  emulator::release_fence();
}
FERRY_DEVICE void fence_acquire_gpu() { emulator::acquire_fence(); }
FERRY_DEVICE Word ld_relaxed_gpu(const Word* address) { return emulator::atomic_load(address); }
FERRY_DEVICE void st_relaxed_gpu(Word* address, Word value) { emulator::atomic_store(address, value); }
FERRY_DEVICE Word atom_add_relaxed_gpu(Word* address, Word value) { return emulator::atomic_add(address, value); }
FERRY_DEVICE Quad ld_relaxed_gpu_v4(const Quad* address) {
  Quad quad;
  emulator::load_unordered(address, &quad, sizeof quad, emulator::Scope::device);
  return quad;
}
FERRY_DEVICE void st_relaxed_gpu_v4(Quad* address, const Quad& quad) {
  emulator::store_unordered(address, &quad, sizeof quad, emulator::Scope::device);
}
FERRY_DEVICE std::uint64_t ld_relaxed_sys(const std::uint64_t* address) {
  std::uint64_t value = 0;
  emulator::load_unordered(address, &value, sizeof value, emulator::Scope::system);
  return value;
}
FERRY_DEVICE void st_relaxed_sys(std::uint64_t* address, std::uint64_t value) {
  emulator::store_unordered(address, &value, sizeof value, emulator::Scope::system);
}
FERRY_DEVICE Word select_bits(Word mask, Word ones, Word zeros) { return (ones & mask) | (zeros & ~mask); }
FERRY_DEVICE void nanosleep(unsigned) { emulator::sleep(); }
FERRY_DEVICE Word globaltimer_lo() { return emulator::nanoseconds(); }

// Launches do not overlap.
FERRY_DEVICE void griddepcontrol_wait() {}
FERRY_DEVICE void griddepcontrol_launch_dependents() {}

}  // namespace ferry::ptx
