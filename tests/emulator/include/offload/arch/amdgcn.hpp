// Takes the place of offload/arch/amdgcn.hpp.
#pragma once

#include "tests/emulator/include/shared_memory.hpp"
#include "tests/emulator/models/lanes.hpp"

namespace ferry::amdgcn {

using emulator::Element;
using emulator::Space;

#if defined(__gfx90a__)
constexpr Element kBf16 = Element::bf16_flushed;
#elif defined(__gfx942__)
constexpr Element kBf16 = Element::bf16, kFp8 = Element::e4m3_fnuz;
#else
constexpr Element kBf16 = Element::bf16, kFp8 = Element::e4m3;
#endif

template <class Parameters>
FERRY_DEVICE const Parameters& reread(const Parameters&) {
  return *static_cast<const Parameters*>(emulator::kernel_parameters());
}

template <class T>
FERRY_DEVICE const T& unchanging(const T& object) {
  return object;
}

FERRY_DEVICE void wave_barrier() { emulator::wave_barrier(); }
FERRY_DEVICE void sched_barrier() {}
FERRY_DEVICE void s_barrier() { emulator::barrier(); }
FERRY_DEVICE void wait_for_loads() {
  emulator::wait_copies(0);
  if (!kTarget.rdna) emulator::drain_stores();
}
FERRY_DEVICE void wait_for_stores() { kTarget.rdna ? emulator::drain_stores() : wait_for_loads(); }
FERRY_DEVICE void s_sleep() { emulator::sleep(); }
#if defined(__gfx90a__)
FERRY_DEVICE Word s_memrealtime() { return emulator::nanoseconds() / 40; }
#else
FERRY_DEVICE Word s_memrealtime() { return emulator::nanoseconds() / 10; }
#endif

FERRY_DEVICE Word ds_bpermute(int byte_address, Word value) { return emulator::exchange(value, byte_address >> 2); }
FERRY_DEVICE Word mbcnt_lo() { return threadIdx.x % 32; }
FERRY_DEVICE Word readfirstlane(Word value) {
  emulator::require_uniform(value);
  return value;
}
FERRY_DEVICE std::uint64_t ballot(bool condition) { return emulator::ballot(condition); }
FERRY_DEVICE Word v_perm(Word high, Word low, Word selector) { return emulator::v_perm(high, low, selector); }
FERRY_DEVICE int opaque(int value) { return value; }
FERRY_DEVICE int v_dot4_i32_i8(Word a, Word b, int sum) { return emulator::dot_bytes(a, b, sum); }
FERRY_DEVICE Four pk_mul_f32(Four four, float factor) {
  for (float& value : four.value) value *= factor;
  return four;
}
FERRY_DEVICE float cvt_f32_f16(Word bits) { return emulator::decode(Element::f16, bits & 0xFFFF); }
FERRY_DEVICE Word pk_ashrrev_i16(Word pair, short shift) {
  return std::uint16_t(std::int16_t(pair) >> shift) | Word(std::int16_t(pair >> 16) >> shift) << 16;
}
FERRY_DEVICE Quad permlanex16(Quad quad) {
  return __builtin_bit_cast(Quad, emulator::permlanex16(__builtin_bit_cast(emulator::Registers<4>, quad)));
}
FERRY_DEVICE void row_dots(matrix::Values<float, 8>& sums, Quad a, Quad b) {
  using Pairs = emulator::Registers<4>;
  sums = std::bit_cast<matrix::Values<float, 8>>(
      emulator::row_dots(matrix::numbers(sums), std::bit_cast<Pairs>(a), std::bit_cast<Pairs>(b)));
}
FERRY_DEVICE float v_rcp(float value) { return 1 / value; }
FERRY_DEVICE float v_rsq(float value) { return 1 / sqrtf(value); }
FERRY_DEVICE float v_exp(float value) { return emulator::flushed_exp2(value); }

FERRY_DEVICE Quad global_load_nontemporal(const void* address) { return *static_cast<const Quad*>(address); }

FERRY_DEVICE void global_load_lds(void* to, const void* from) {
#ifdef __gfx950__
  constexpr int kBytes = 16;
#else
  constexpr int kBytes = 4;
#endif
  emulator::require_uniform(std::uintptr_t(to));
  emulator::start_copy(static_cast<char*>(to) + threadIdx.x % 64 * kBytes, from, kBytes, kBytes);
  emulator::commit_copies();
}

FERRY_DEVICE Word ds_add(Word* address, Word value) { return emulator::shared_atomic_add(address, value); }

// A workgroup shares its L1 cache, so this release does not wait for stores to get past it.
FERRY_DEVICE void fence_release_workgroup() {
  emulator::complete(Space::shared);
  emulator::complete(Space::global);
}
FERRY_DEVICE void fence_acquire_workgroup() {}
FERRY_DEVICE void fence_release_agent() { emulator::release_fence(); }
FERRY_DEVICE void fence_acquire_agent() { emulator::acquire_fence(); }
FERRY_DEVICE Word load_relaxed_agent(const Word* address) { return emulator::atomic_load(address); }
FERRY_DEVICE void store_relaxed_agent(Word* address, Word value) { emulator::atomic_store(address, value); }
FERRY_DEVICE std::uint64_t load_relaxed_system(const std::uint64_t* address) {
  std::uint64_t value = 0;
  emulator::load_unordered(address, &value, sizeof value, emulator::Scope::system);
  return value;
}
template <class T>
FERRY_DEVICE void store_relaxed_system(T* address, T value) {
  emulator::store_unordered(address, &value, sizeof value, emulator::Scope::system);
}
FERRY_DEVICE Word add_relaxed_agent(Word* address, Word value) { return emulator::atomic_add(address, value); }

template <class Model, class A, class B>
FERRY_DEVICE Sums mfma(A a, B b, Sums c, Word scale_a = 127, Word scale_b = 127) {
  return __builtin_bit_cast(
      Sums, Model::run(__builtin_bit_cast(typename Model::A, a), __builtin_bit_cast(typename Model::B, b),
                       __builtin_bit_cast(typename Model::D, c), scale_a, scale_b));
}

#ifndef FERRY_LACKS_FP8
FERRY_DEVICE Sums mfma_16x16x32_fp8(Dual a, Dual b, Sums c) { return mfma<emulator::Mfma<16, 32, kFp8>>(a, b, c); }

template <bool kHigh>
FERRY_DEVICE Dual cvt_pk_f32_fp8(Word bytes) {
  return {{__builtin_bit_cast(Word, emulator::decode(kFp8, bytes >> 16 * kHigh)),
           __builtin_bit_cast(Word, emulator::decode(kFp8, bytes >> (16 * kHigh + 8)))}};
}

template <bool kHigh>
FERRY_DEVICE Word cvt_pk_fp8_f32(float first, float second, Word old) {
  const Word pair = emulator::encode_fp8(kFp8, first, false) | emulator::encode_fp8(kFp8, second, false) << 8;
  return kHigh ? (old & 0xFFFF) | pair << 16 : (old & 0xFFFF0000) | pair;
}
#endif

#ifdef __gfx950__
FERRY_DEVICE Sums mfma_16x16x32_bf16(Quad a, Quad b, Sums c) { return mfma<emulator::Mfma<16, 32, kBf16>>(a, b, c); }

template <int kFormat>
FERRY_DEVICE auto registers_in_use(const Quad (&quads)[2]) {
  static_assert(kFormat == 0 || kFormat == 4, "the emulator models e4m3 and e2m1 only");
  if constexpr (kFormat == 4) {
    return quads[0];
  } else {
    return std::array{quads[0], quads[1]};
  }
}

template <int kFormatA, int kFormatB>
FERRY_DEVICE Sums mfma_scale_16x16x128(const Quad (&a)[2], const Quad (&b)[2], Sums c, Word scale_a, Word scale_b) {
  using Model = emulator::Mfma<16, 128, kFormatA == 4 ? Element::e2m1 : kFp8, kFormatB == 4 ? Element::e2m1 : kFp8>;
  return mfma<Model>(registers_in_use<kFormatA>(a), registers_in_use<kFormatB>(b), c, scale_a, scale_b);
}

FERRY_DEVICE Word cvt_pk_bf16_f32(float low, float high) {
  return emulator::encode_bf16(low) | emulator::encode_bf16(high) << 16;
}

template <int kByte>
FERRY_DEVICE Word cvt_scalef32_pk_bf16_fp4(Word codes, float scale) {
  return emulator::scale_to_bf16_pair(Element::e2m1, codes >> 8 * kByte, scale);
}

template <bool kHigh>
FERRY_DEVICE Word cvt_scalef32_pk_bf16_fp8(Word bytes, float scale) {
  return emulator::scale_to_bf16_pair(kFp8, bytes >> 16 * kHigh, scale);
}
#endif

}  // namespace ferry::amdgcn
