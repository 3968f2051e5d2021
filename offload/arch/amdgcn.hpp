// AMD's instructions, one function each. The emulator replaces this file.
#pragma once

namespace ferry::amdgcn {

template <class T, int kCount>
using Vector = T __attribute__((ext_vector_type(kCount)));

/// The compiler loses sight of where the kernel's arguments are, and so loads them again.
template <class Parameters>
FERRY_DEVICE const Parameters& reread(const Parameters&) {
  auto* address = __builtin_amdgcn_kernarg_segment_ptr();
#ifdef __HIP_DEVICE_COMPILE__
  asm volatile("" : "+s"(address));
#endif
  return *(const Parameters*)address;
}

/// An object in global memory that no kernel writes, at an address that all lanes have. It is read by scalar loads, and
/// as with `reread`, anew from here on.
template <class T>
FERRY_DEVICE const T& unchanging(const T& object) {
  auto* address = (const __attribute__((address_space(4))) T*)&object;
#ifdef __HIP_DEVICE_COMPILE__
  asm volatile("" : "+s"(address));
#endif
  return *(const T*)address;
}

/// No instruction: the scheduler moves nothing across it but scalar work.
FERRY_DEVICE void sched_barrier() { __builtin_amdgcn_sched_barrier(4); }
FERRY_DEVICE void s_barrier() { __builtin_amdgcn_s_barrier(); }
/// No instruction: lanes run in step, and the compiler moves no access across this.
FERRY_DEVICE void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
/// Of all that the wave has asked of global memory. CDNA counts both together.
FERRY_DEVICE void wait_for_loads() {
#ifdef __GFX12__
  asm volatile("s_wait_loadcnt 0" ::: "memory");
#else
  __builtin_amdgcn_s_waitcnt(kTarget.rdna == 3 ? 0x03F7 : kTarget.rdna == 2 ? 0x3F70 : 0x0F70);
#endif
}
FERRY_DEVICE void wait_for_stores() {
#if defined(__GFX12__)
  asm volatile("s_wait_storecnt 0" ::: "memory");
#elif defined(__GFX10__) || defined(__GFX11__)
  asm volatile("s_waitcnt_vscnt null, 0" ::: "memory");
#else
  wait_for_loads();
#endif
}
FERRY_DEVICE void s_sleep() { __builtin_amdgcn_s_sleep(2); }
/// Counts at a steady rate: see Target::tick_nanoseconds.
FERRY_DEVICE Word s_memrealtime() {
#if defined(__GFX11__) || defined(__GFX12__)
  constexpr int kGetRealTime = 0x83;
  return Word(__builtin_amdgcn_s_sendmsg_rtnl(kGetRealTime));
#else
  return Word(__builtin_amdgcn_s_memrealtime());
#endif
}

FERRY_DEVICE Word ds_bpermute(int byte_address, Word value) {
  return __builtin_amdgcn_ds_bpermute(byte_address, int(value));
}
/// The lane's number, in a wave of 32.
FERRY_DEVICE Word mbcnt_lo() { return __builtin_amdgcn_mbcnt_lo(~0U, 0); }
FERRY_DEVICE Word readfirstlane(Word value) { return __builtin_amdgcn_readfirstlane(int(value)); }
FERRY_DEVICE std::uint64_t ballot(bool condition) {
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_ballot_w32(condition);
#else
  return __builtin_amdgcn_ballot_w64(condition);
#endif
}
/// Two at a time, on CDNA.
FERRY_DEVICE Four pk_mul_f32(const Four& four, float factor) {
  return __builtin_bit_cast(Four, __builtin_bit_cast(Vector<float, 4>, four) * factor);
}
/// Of the low half.
FERRY_DEVICE float cvt_f32_f16(Word bits) { return __builtin_bit_cast(_Float16, std::uint16_t(bits)); }
FERRY_DEVICE Word pk_ashrrev_i16(Word pair, short shift) {
  return __builtin_bit_cast(Word, __builtin_bit_cast(Vector<short, 2>, pair) >> shift);
}
FERRY_DEVICE Word v_perm(Word high, Word low, Word selector) { return __builtin_amdgcn_perm(high, low, selector); }
FERRY_DEVICE int opaque(int value) {
  asm volatile("" : "+v"(value));
  return value;
}
FERRY_DEVICE int v_dot4_i32_i8(Word a, Word b, int sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, int(a), true, int(b), sum, false);
#else
  return __builtin_amdgcn_sdot4(int(a), int(b), sum, false);
#endif
}
FERRY_DEVICE float v_rcp(float value) { return __builtin_amdgcn_rcpf(value); }
FERRY_DEVICE float v_rsq(float value) { return __builtin_amdgcn_rsqf(value); }
FERRY_DEVICE float v_exp(float value) { return __builtin_amdgcn_exp2f(value); }

FERRY_DEVICE Quad global_load_nontemporal(const void* address) {
  return __builtin_bit_cast(Quad, __builtin_nontemporal_load(static_cast<const Vector<Word, 4>*>(address)));
}

/// Each active lane copies 4 bytes, or 16 on gfx950, to its own place in the run that starts at the wave's `to`.
/// Not the builtin: LLVM 19 lacks it for gfx90a, and after it any read of LDS waits for every load in flight.
FERRY_DEVICE void global_load_lds(void* to, const void* from) {
  asm volatile(
      "s_nop 0\n\t"  // between a write of m0 and its use
#if defined(__gfx950__)
      "global_load_lds_dwordx4 %0, off"
#elif defined(__gfx90a__)
      "global_load_dword %0, off lds"
#else
      "global_load_lds_dword %0, off"
#endif
      ::"v"(from),
#ifdef __HIP_DEVICE_COMPILE__
      "{m0}"(readfirstlane(Word(std::uintptr_t(to))))  // the low half of a flat address is its offset in LDS
#else
      "r"(to)
#endif
      : "memory");
}

FERRY_DEVICE Word ds_add(Word* address, Word value) {
  return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

FERRY_DEVICE void fence_release_workgroup() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); }
FERRY_DEVICE void fence_acquire_workgroup() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"); }
FERRY_DEVICE void fence_release_agent() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }
FERRY_DEVICE void fence_acquire_agent() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }
FERRY_DEVICE Word load_relaxed_agent(const Word* address) {
  return __hip_atomic_load(address, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
FERRY_DEVICE void store_relaxed_agent(Word* address, Word value) {
  __hip_atomic_store(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
FERRY_DEVICE std::uint64_t load_relaxed_system(const std::uint64_t* address) {
  return __hip_atomic_load(address, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
template <class T>
FERRY_DEVICE void store_relaxed_system(T* address, T value) {
  __hip_atomic_store(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
FERRY_DEVICE Word add_relaxed_agent(Word* address, Word value) {
  return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

/// RDNA's. The Quad of the lane 16 away.
FERRY_DEVICE Quad permlanex16(Quad quad) {
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
#pragma unroll
  for (Word& word : quad.word) word = __builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xFEDCBA98, false, true);
#endif
  return quad;
}

#define FERRY_SHARED_FMA(r) "v_fmac_f32_dpp %" #r ", %[y], %[x] row_share:" #r " row_mask:0xf bank_mask:0xf\n\t"
#define FERRY_SHARED_FMAS \
  FERRY_SHARED_FMA(0)     \
  FERRY_SHARED_FMA(1)     \
  FERRY_SHARED_FMA(2)     \
  FERRY_SHARED_FMA(3) FERRY_SHARED_FMA(4) FERRY_SHARED_FMA(5) FERRY_SHARED_FMA(6) FERRY_SHARED_FMA(7)

/// RDNA's. Sum r gains the dot product of 8 bf16: the lane's `a`, and the `b` of lane r, or in the upper half of the
/// wave of lane 24 + r. It is assembly because LLVM would widen many operands ahead, and spill them.
FERRY_DEVICE void row_dots(matrix::Values<float, 8>& sums, const Quad& a, const Quad& b) {
#ifdef __GFX10__
  float* d = sums.value;
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    Word x, y, turned = b.word[w];
    asm volatile(
        "v_mov_b32_dpp %[b], %[b] row_ror:8 row_mask:0x2 bank_mask:0xf\n\t"
        "v_lshlrev_b32 %[x], 16, %[a]\n\t"
        "v_lshlrev_b32 %[y], 16, %[b]\n\t" FERRY_SHARED_FMAS
        "v_and_b32 %[x], 0xffff0000, %[a]\n\t"
        "v_and_b32 %[y], 0xffff0000, %[b]\n\t" FERRY_SHARED_FMAS
        : "+v"(d[0]), "+v"(d[1]), "+v"(d[2]), "+v"(d[3]), "+v"(d[4]), "+v"(d[5]), "+v"(d[6]),
          "+v"(d[7]), [x] "=&v"(x), [y] "=&v"(y), [b] "+&v"(turned)
        : [a] "v"(a.word[w]));
  }
#endif
}

// FP8 is FNUZ on gfx942 and OCP on gfx950.
#ifndef FERRY_LACKS_FP8
FERRY_DEVICE Sums mfma_16x16x32_fp8(Dual a, Dual b, Sums c) {
  return __builtin_bit_cast(
      Sums, __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(__builtin_bit_cast(long, a), __builtin_bit_cast(long, b),
                                                       __builtin_bit_cast(Vector<float, 4>, c), 0, 0, 0));
}

/// The bits of two f32, from one half of `bytes`.
template <bool kHigh>
FERRY_DEVICE Dual cvt_pk_f32_fp8(Word bytes) {
  return __builtin_bit_cast(Dual, __builtin_amdgcn_cvt_pk_f32_fp8(int(bytes), kHigh));
}

/// `old` with one half replaced.
template <bool kHigh>
FERRY_DEVICE Word cvt_pk_fp8_f32(float first, float second, Word old) {
  return __builtin_amdgcn_cvt_pk_fp8_f32(first, second, int(old), kHigh);
}
#endif

#ifdef FERRY_MULTIPLIES_FP4
FERRY_DEVICE Sums mfma_16x16x32_bf16(Quad a, Quad b, Sums c) {
  using Operand = Vector<__bf16, 8>;
  return __builtin_bit_cast(
      Sums, __builtin_amdgcn_mfma_f32_16x16x32_bf16(__builtin_bit_cast(Operand, a), __builtin_bit_cast(Operand, b),
                                                    __builtin_bit_cast(Vector<float, 4>, c), 0, 0, 0));
}

/// A format is 0 for e4m3, or 4 for e2m1, which fills an operand's first Quad. Scales are in their word's low byte.
template <int kFormatA, int kFormatB>
FERRY_DEVICE Sums mfma_scale_16x16x128(const Quad (&a)[2], const Quad (&b)[2], Sums c, Word scale_a, Word scale_b) {
  using Operand = Vector<int, 8>;
  return __builtin_bit_cast(
      Sums, __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
                __builtin_bit_cast(Operand, a), __builtin_bit_cast(Operand, b), __builtin_bit_cast(Vector<float, 4>, c),
                kFormatA, kFormatB, 0, int(scale_a), 0, int(scale_b)));
}

FERRY_DEVICE Word cvt_pk_bf16_f32(float low, float high) {
  return __builtin_bit_cast(Word, __builtin_convertvector((Vector<float, 2>{low, high}), Vector<__bf16, 2>));
}

template <int kByte>
FERRY_DEVICE Word cvt_scalef32_pk_bf16_fp4(Word codes, float scale) {
  return __builtin_bit_cast(Word, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(codes, scale, kByte));
}

template <bool kHigh>
FERRY_DEVICE Word cvt_scalef32_pk_bf16_fp8(Word bytes, float scale) {
  return __builtin_bit_cast(Word, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(bytes, scale, kHigh));
}
#endif

}  // namespace ferry::amdgcn
