// NVIDIA's instructions, one function each. The emulator replaces this file.
#pragma once

namespace ferry::ptx {

FERRY_DEVICE unsigned shared_address(const void* address) { return unsigned(__cvta_generic_to_shared(address)); }

// In a kernel with waves that only copy, the macro is the number of the other threads.
FERRY_DEVICE void bar_sync() {
#ifdef FERRY_WORKING_THREADS
  asm volatile("bar.sync 0, %0;" ::"n"(FERRY_WORKING_THREADS) : "memory");
#else
  __syncthreads();
#endif
}
FERRY_DEVICE void bar_warp_sync() { __syncwarp(); }
FERRY_DEVICE Word shfl_idx(Word value, int lane) { return __shfl_sync(~0U, value, lane); }
FERRY_DEVICE Word shfl_bfly(Word value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
FERRY_DEVICE int redux_add(int value) { return __reduce_add_sync(~0U, value); }
FERRY_DEVICE Word redux_max(Word value) { return __reduce_max_sync(~0U, value); }
FERRY_DEVICE Word vote_ballot(bool condition) { return __ballot_sync(~0U, condition); }

FERRY_DEVICE Word prmt(Word low, Word high, Word selector) {
  Word result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

FERRY_DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

FERRY_DEVICE int dp4a(Word a, Word b, int sum) { return __dp4a(int(a), int(b), sum); }

FERRY_DEVICE float cvt_f32_f16(Word bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(std::uint16_t(bits)));
  return value;
}

FERRY_DEVICE Word cvt_bf16x2(float high, float low) {
  Word pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

FERRY_DEVICE std::uint16_t cvt_e4m3x2(float high, float low) {
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

FERRY_DEVICE Word mul_bf16x2(Word a, Word b) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

FERRY_DEVICE Word fma_bf16x2(Word a, Word b, Word c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

FERRY_DEVICE float ex2_approx(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

FERRY_DEVICE float rcp_approx(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
FERRY_DEVICE float rsqrt_approx(float value) {
  asm("rsqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

FERRY_DEVICE void mma_m16n8k32_e4m3(Sums& d, Word a0, Word a1, Word a2, Word a3, Word b0, Word b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(d.value[0]), "+f"(d.value[1]), "+f"(d.value[2]), "+f"(d.value[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

FERRY_DEVICE Quad ldmatrix_x4(const void* row) {
  Quad q;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(q.word[0]), "=r"(q.word[1]), "=r"(q.word[2]), "=r"(q.word[3])
               : "r"(shared_address(row))
               : "memory");
  return q;
}

FERRY_DEVICE Quad ldmatrix_x4_trans(const void* row) {
  Quad q;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(q.word[0]), "=r"(q.word[1]), "=r"(q.word[2]), "=r"(q.word[3])
               : "r"(shared_address(row))
               : "memory");
  return q;
}

FERRY_DEVICE Quad ld_no_allocate_v4(const void* address) {
  Quad q;
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(q.word[0]), "=r"(q.word[1]), "=r"(q.word[2]), "=r"(q.word[3])
               : "l"(address), "l"(policy));
  return q;
}

FERRY_DEVICE void prefetch_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

FERRY_DEVICE Word ld_u8(const void* address) {
  Word byte;
  asm volatile("ld.global.L2::256B.u8 %0, [%1];" : "=r"(byte) : "l"(address));
  return byte;
}

/// Writes 16 bytes: the first `bytes` of them from `from`, and zeros.
FERRY_DEVICE void cp_async_16(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
               : "memory");
}
FERRY_DEVICE void cp_async_commit_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending>
FERRY_DEVICE void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

FERRY_DEVICE Word atom_add_shared(Word* address, Word value) { return atomicAdd(address, value); }

/// The bits of `ones` where the mask has a 1, and else those of `zeros`. The compiler would make two instructions of
/// it.
FERRY_DEVICE Word select_bits(Word mask, Word ones, Word zeros) {
  asm("lop3.b32 %0, %0, %1, %2, 0xE4;" : "+r"(ones) : "r"(zeros), "r"(mask));
  return ones;
}

FERRY_DEVICE void fence_acq_rel_gpu() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
FERRY_DEVICE void fence_acquire_gpu() {
#if __CUDACC_VER_MAJOR__ >= 13
  asm volatile("fence.acquire.gpu;" ::: "memory");  // which waits for no store
#else
  fence_acq_rel_gpu();
#endif
}
FERRY_DEVICE Word ld_relaxed_gpu(const Word* address) {
  Word value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}
FERRY_DEVICE void st_relaxed_gpu(Word* address, Word value) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}
FERRY_DEVICE Word atom_add_relaxed_gpu(Word* address, Word value) {
  asm volatile("atom.relaxed.gpu.global.add.u32 %0, [%1], %0;" : "+r"(value) : "l"(address) : "memory");
  return value;
}
/// Each word is atomic, but not the four together.
FERRY_DEVICE Quad ld_relaxed_gpu_v4(const Quad* address) {
  Quad q;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(q.word[0]), "=r"(q.word[1]), "=r"(q.word[2]), "=r"(q.word[3])
               : "l"(address)
               : "memory");
  return q;
}
FERRY_DEVICE void st_relaxed_gpu_v4(Quad* address, const Quad& q) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(q.word[0]), "r"(q.word[1]),
               "r"(q.word[2]), "r"(q.word[3])
               : "memory");
}
FERRY_DEVICE std::uint64_t ld_relaxed_sys(const std::uint64_t* address) {
  std::uint64_t value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}
FERRY_DEVICE void st_relaxed_sys(std::uint64_t* address, std::uint64_t value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}
FERRY_DEVICE void nanosleep(unsigned nanoseconds) { __nanosleep(nanoseconds); }

FERRY_DEVICE Word globaltimer_lo() {
  Word time;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(time));
  return time;
}

FERRY_DEVICE void griddepcontrol_wait() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
FERRY_DEVICE void griddepcontrol_launch_dependents() { asm volatile("griddepcontrol.launch_dependents;"); }

}  // namespace ferry::ptx
