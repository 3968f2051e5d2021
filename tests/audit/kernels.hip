// Small kernels for the audit's tests: sound ones, and one with each fault. They need no HIP header.
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void
#define DEVICE __attribute__((device, always_inline)) inline

namespace {

using Quad = int __attribute__((vector_size(16)));
using Pair = int __attribute__((vector_size(8)));
using Operand = short __attribute__((vector_size(8)));
using Sums = float __attribute__((vector_size(16)));

DEVICE int thread() { return int(__builtin_amdgcn_workitem_id_x()); }

DEVICE Sums multiply(Pair weights, Sums sums) {
#if defined(__GFX11__) || defined(__GFX12__)
  using Eight = float __attribute__((vector_size(32)));
  const auto operand = __builtin_shufflevector(weights, weights, 0, 1, 0, 1, 0, 1, 0, 1);
  Eight all = __builtin_shufflevector(sums, sums, 0, 1, 2, 3, 0, 1, 2, 3);
#ifdef __GFX11__
  using Halves = short __attribute__((vector_size(32)));
  all = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(Halves(operand), Halves(operand), all);
#else
  using Halves = short __attribute__((vector_size(16)));
  const auto half = Halves(__builtin_shufflevector(operand, operand, 0, 1, 2, 3));
  all = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(half, half, all);
#endif
  return __builtin_shufflevector(all, all, 0, 1, 2, 3);
#elif defined(__GFX10__)
  return sums * float(weights[0]) + float(weights[1]);
#else
  const auto operand = __builtin_bit_cast(Operand, weights);
  return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(operand, operand, sums, 0, 0, 0);
#endif
}

template <int kLoads>
DEVICE void stream(const Quad* weights, int trips, Sums* out) {
  Sums sums{};
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip, weights += 256 * kLoads) {
    Quad raw[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) raw[i] = __builtin_nontemporal_load(weights + 256 * i + thread());
    __builtin_amdgcn_sched_barrier(0);
#pragma unroll
    for (const Quad& quad : raw) sums = multiply(Pair{quad[2], quad[3]}, multiply(Pair{quad[0], quad[1]}, sums));
  }
  out[thread()] = sums;
}

enum class Omit { nothing, wait_of_every_wave, acquire };

// The last workgroup to arrive reads what the others stored.
template <Omit kOmit>
DEVICE void join(int* counter, int* data) {
  data[__builtin_amdgcn_workgroup_id_x() * 256 + thread()] = 1;
  if (kOmit != Omit::wait_of_every_wave) __builtin_amdgcn_s_waitcnt(0);
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  if (thread() != 0) return;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  __builtin_amdgcn_s_waitcnt(0);  // LLVM up to 22 drops the fence's own wait if no store is outstanding
  if (__scoped_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE) != 3) return;
  if (kOmit != Omit::acquire) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  data[0] = data[999];
}

template <int kOrder, int kScope = __MEMORY_SCOPE_DEVICE>
DEVICE void signal(int* counter, int* data) {
  data[thread()] = 1;
  __scoped_atomic_fetch_add(counter + thread(), 1, kOrder, kScope);
}

template <bool kAcquires>
DEVICE void poll(int* flag, int* data) {
  while (__scoped_atomic_load_n(flag, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE) == 0) __builtin_amdgcn_s_sleep(1);
  if (kAcquires) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  data[thread()] = data[thread() + 256];
}

template <int kStoreScope, int kLoadScope>
DEVICE void exchange(unsigned long* theirs, unsigned long* own, int* data) {
  data[thread()] = 1;
  __scoped_atomic_store_n(theirs + thread(), 7UL << 32, __ATOMIC_RELAXED, kStoreScope);
  data[thread()] = int(__scoped_atomic_load_n(own + thread(), __ATOMIC_RELAXED, kLoadScope)) + data[thread() + 256];
}

__attribute__((device, noinline)) int cube(int x) { return x * x * x; }

}  // namespace

KERNEL product(const Quad* weights, int trips, Sums* out) { stream<8>(weights, trips, out); }

KERNEL product_alone_on_its_unit(const Quad* weights, int trips, Sums* out) {
  __attribute__((shared)) int hoard[15 << 10];
  hoard[thread()] = trips;
  stream<1>(weights, hoard[trips], out);
}

KERNEL product_narrow(const Pair* weights, int trips, Sums* out) {
  Sums sums{};
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) sums = multiply(weights[256 * trip + thread()], sums);
  out[thread()] = sums;
}

KERNEL product_without_matrix(const Quad* weights, int trips, Sums* out) {
  Quad sum{};
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) sum += weights[256 * trip + thread()];
  out[thread()] = multiply(Pair{sum[0] + sum[1], sum[2] + sum[3]}, Sums{});
}

__attribute__((amdgpu_waves_per_eu(8))) KERNEL product_spilling(const Quad* weights, int trips, Sums* out) {
  stream<24>(weights, trips, out);
}

KERNEL plain_with_scratch(int* data) {
  int table[256];
  for (int i = 0; i < 256; ++i) table[i] = data[i];
  data[thread()] = table[data[thread()]];
}

KERNEL plain_with_dynamic_lds(int* data) {
  extern __attribute__((shared)) int words[];
  words[thread()] = data[thread()];
  data[thread()] = words[data[0]];
}

KERNEL plain_with_call(int* data) { data[thread()] = cube(data[thread()]); }
KERNEL plain_with_flag(int* counter, int* data) { signal<__ATOMIC_RELEASE>(counter, data); }
KERNEL unlisted(int* data) { data[thread()] = 1; }

KERNEL flag_join(int* counter, int* data) { join<Omit::nothing>(counter, data); }
KERNEL flag_join_without_acquire(int* counter, int* data) { join<Omit::acquire>(counter, data); }
KERNEL flag_join_of_one_wave(int* counter, int* data) { join<Omit::wait_of_every_wave>(counter, data); }
KERNEL flag_signal(int* counter, int* data) { signal<__ATOMIC_RELEASE>(counter, data); }
KERNEL flag_signal_without_release(int* counter, int* data) { signal<__ATOMIC_RELAXED>(counter, data); }
KERNEL flag_signal_to_workgroup(int* counter, int* data) {
  signal<__ATOMIC_RELEASE, __MEMORY_SCOPE_WRKGRP>(counter, data);
}
KERNEL flag_poll(int* flag, int* data) { poll<true>(flag, data); }
KERNEL flag_poll_without_acquire(int* flag, int* data) { poll<false>(flag, data); }
KERNEL flag_absent(int* data) { data[thread()] = 1; }

KERNEL ranks(unsigned long* theirs, unsigned long* own, int* data) {
  exchange<__MEMORY_SCOPE_SYSTEM, __MEMORY_SCOPE_SYSTEM>(theirs, own, data);
}
KERNEL ranks_store_to_device(unsigned long* theirs, unsigned long* own, int* data) {
  exchange<__MEMORY_SCOPE_DEVICE, __MEMORY_SCOPE_SYSTEM>(theirs, own, data);
}
KERNEL ranks_load_from_device(unsigned long* theirs, unsigned long* own, int* data) {
  exchange<__MEMORY_SCOPE_SYSTEM, __MEMORY_SCOPE_DEVICE>(theirs, own, data);
}
KERNEL ranks_load_from_cache(unsigned long* theirs, unsigned long* own, int* data) {
  exchange<__MEMORY_SCOPE_SYSTEM, __MEMORY_SCOPE_WVFRNT>(theirs, own, data);
}
