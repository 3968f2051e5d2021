// Kernels whose threads work as a team, with team memory and barriers, in standard OpenMP. They need a GPU.
#pragma once

#include <omp.h>

#include <array>
#include <tuple>

#include "offload/arch/mma.hpp"
#include "offload/launch.hpp"
#include "offload/omp/vector.hpp"

namespace ferry::team {

/// The best multiply-accumulate that this pass's target has for a type. A kernel with kWidened is for f32 where there
/// is `Launch::fast_f64`, and is left empty unless kCanWiden.
template <class T, bool kWidened = false>
#if defined(__NVPTX__) && __CUDA_ARCH__ >= 800
using MmaFor = std::conditional_t<kWidened, mma::Widened,
                                  std::conditional_t<sizeof(T) == 4, mma::Plain<T, wave::kWidth>, mma::Nvidia<T>>>;
#elif defined(FERRY_HAS_MFMA)
using MmaFor = mma::Cdna<T>;
#elif defined(__GFX11__)
using MmaFor = std::conditional_t<sizeof(T) == 2, mma::Rdna3<T>, mma::Plain<T, wave::kWidth>>;
#elif defined(__gfx1200__) || defined(__gfx1201__)
using MmaFor = std::conditional_t<sizeof(T) == 2, mma::Rdna4<T>, mma::Plain<T, wave::kWidth>>;
#else
using MmaFor = mma::Plain<T, wave::kWidth>;
#endif
constexpr bool kCanWiden = std::is_same_v<MmaFor<float, true>, mma::Widened>;

/// A lane of RDNA has half of CDNA's registers for twice the share of a tile, and WMMA's operands are large. A kernel
/// that would spill there fetches a stage only when it is due, and leaves the waiting to other teams.
#ifdef __AMDGPU__
constexpr bool kFewRegisters = wave::kWidth == 32;
#else
constexpr bool kFewRegisters = false;
#endif

/// The most team memory that every GPU gives a kernel of OpenMP.
constexpr int kMostMemory = 48 << 10;

FERRY_INLINE void barrier() {
#pragma omp barrier
}

/// The team's `join` of a value that all lanes of each wave hold, in the order of the waves. Only those before `end`
/// count. All threads must call it.
template <class T, int kWaves, class Join>
FERRY_INLINE T across_waves(T value, T (&places)[kWaves], unsigned thread, Join join, unsigned end = kWaves) {
  if (thread % wave::kWidth == 0) places[thread / wave::kWidth] = value;
  barrier();
  T all = 0;
  FERRY_UNROLL for (unsigned w = 0; w < kWaves; ++w) all = join(all, w < end ? places[w] : 0);
  barrier();
  return all;
}
template <class T, int kWaves>
FERRY_INLINE T sum(T value, T (&places)[kWaves], unsigned thread, unsigned end = kWaves) {
  return across_waves(value, places, thread, [](T a, T b) FERRY_INLINED { return a + b; }, end);
}

/// A thread's index, hidden from the compiler. It would work out ahead of a loop all that follows from it, and spill.
FERRY_INLINE unsigned fresh(unsigned thread) {
#if defined(__clang__) && defined(__NVPTX__)
  asm volatile("" : "+r"(thread));
#elif defined(__clang__) && defined(__AMDGPU__)
  asm volatile("" : "+v"(thread));
#endif
  return thread;
}

/// Where registers are few, keeps the compiler from starting on what follows before it is done with what came before.
FERRY_INLINE void in_order() {
#if defined(__clang__) && defined(__AMDGPU__)
  if constexpr (kFewRegisters) __builtin_amdgcn_sched_barrier(0);
#endif
}

/// 16 bytes of global memory, whose neighbours will soon be wanted too.
FERRY_INLINE Quad load_leading(const void* address) {
#if defined(__clang__) && defined(__NVPTX__) && __CUDA_ARCH__ >= 800
  std::uint32_t w[4];
  asm("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
      : "l"(address));
  return Quad{w[0], w[1], w[2], w[3]};
#else
  return load_quad(address);
#endif
}

#if defined(__clang__) && defined(__NVPTX__) && __CUDA_ARCH__ >= 800
constexpr bool kMultipliesPairs = true;
/// a * b, for two bf16 in each word. Adding -0 changes no product.
FERRY_INLINE std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
  return a;
}
#else
constexpr bool kMultipliesPairs = false;
std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b);  // named only in code that is left out
#endif

/// By a product that takes one instruction.
FERRY_INLINE const std::byte* advance(const std::byte* base, std::uint32_t index, std::uint32_t stride) {
  return base + std::uint64_t{index} * stride;
}

template <class Memory>
FERRY_INLINE Memory& memory() {
#ifdef __clang__
  static Memory own [[clang::loader_uninitialized]];
#pragma omp allocate(own) allocator(omp_pteam_mem_alloc)
  return own;
#else
  __builtin_trap();  // no other compiler builds for GPUs
#endif
}

template <class Kernel, class... Word>
FERRY_INLINE void run_items(Index items, Word... words) {
  if constexpr (wave::kWidth > 1) {
    static_assert(sizeof(typename Kernel::Memory) <= kMostMemory);
    const auto arguments = __builtin_bit_cast(typename Kernel::Arguments, std::array{words...});
    for (Index item = omp_get_team_num(); item < items; item += omp_get_num_teams()) {
      Kernel::run(arguments, memory<typename Kernel::Memory>(), item, fresh(omp_get_thread_num()) % Kernel::kThreads);
      barrier();
    }
  }
}

// On NVIDIA, a bound on the team's size is how a kernel can be given a number of registers. Clang takes only a literal.
#if defined(__clang__) && defined(__NVPTX__)
#define FERRY_BOUND(threads) ompx_attribute(__attribute__((launch_bounds(threads))))
#else
#define FERRY_BOUND(threads) FERRY_MANY_REGISTERS
#endif

/// LLVM's device runtime traps in a parallel region that captures over 64 values, of which a loop takes three.
constexpr std::size_t kMostWords = 61;

// A structure would be copied to the device at each launch, which takes longer than the launch. Scalars travel with it.
template <class Kernel, class... Word>
void launch_words(const Grid& grid, Index items, Word... words) {
  static_assert(sizeof...(Word) <= kMostWords);
  const int teams = grid.teams, threads = grid.threads;
  // NOLINTBEGIN(bugprone-branch-clone): their clauses differ
  if constexpr (Kernel::kRegisters == 255) {
#pragma omp target teams if (target : grid.offload) device(grid.device) num_teams(teams) thread_limit(threads) \
    FERRY_BOUND(256)
#pragma omp parallel
    run_items<Kernel>(items, words...);
  } else if constexpr (Kernel::kRegisters == 168) {
#pragma omp target teams if (target : grid.offload) device(grid.device) num_teams(teams) thread_limit(threads) \
    FERRY_BOUND(384)
#pragma omp parallel
    run_items<Kernel>(items, words...);
  } else {
    static_assert(Kernel::kRegisters == 128);
#pragma omp target teams if (target : grid.offload) device(grid.device) num_teams(teams) thread_limit(threads) \
    FERRY_BOUND(512)
#pragma omp parallel
    run_items<Kernel>(items, words...);
  }
  // NOLINTEND(bugprone-branch-clone)
}

/// Calls `Kernel::run(arguments, team memory, item, thread)` in each of the Kernel::kThreads threads of a team, for
/// each item. On NVIDIA, a thread has at most Kernel::kRegisters.
template <class Kernel>
void launch(const Launch& launch, Index items, const typename Kernel::Arguments& arguments) {
  const int teams = int(lesser<Index>(items, Index{launch.compute_units} << 10));
  const Grid grid{launch.offload, launch.device, teams, Kernel::kThreads};
  std::apply([&](auto... words) { launch_words<Kernel>(grid, items, words...); },
             __builtin_bit_cast(std::array<std::uint64_t, sizeof arguments / 8>, arguments));
}

template <class Kernel, class... Word>
void launch_wave_words(const Grid& grid, Word... words) {
  static_assert(sizeof...(Word) <= kMostWords);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id)
    Kernel::run(__builtin_bit_cast(typename Kernel::Arguments, std::array{words...}), id);
}

/// For a kernel with as many arguments and no team memory: `Kernel::run(arguments, id)` is the loop's body of wave.hpp.
template <class Kernel>
void launch_waves(const Launch& launch, Index items, const typename Kernel::Arguments& arguments) {
  std::apply([&](auto... words) { launch_wave_words<Kernel>(launch.grid(items), words...); },
             __builtin_bit_cast(std::array<std::uint64_t, sizeof arguments / 8>, arguments));
}

}  // namespace ferry::team
