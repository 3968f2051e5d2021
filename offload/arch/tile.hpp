// Tile primitives: what tuned kernels are written against. Each architecture's file supplies the same names.
//
// For the target's `Mma` a wave is kLines lines of kLineLanes lanes: NVIDIA's 8 of 4, CDNA's 16 of 4, RDNA's 16 of 2.
//
//   strip     kLines rows of kStripBytes. A lane holds a Quad of row `line()`. A product is unchanged by an order of
//             columns that both operands share, so a kernel may fill that Quad from anywhere in the row.
//   Fragment  16 rows: kStrips strips, one under the other.
//   Sums      16 x kLines f32, kSums to a lane. Its value r belongs to the row that it holds in strip `sum_strip(r)`,
//             and to column `sum_column(r)`, which is `sum_offset(r)` past that of value 0.
//
// Products. All lanes must be active.
//   multiply_add(sums, a, b)        sums[i] += a * b[i]^T, for a Fragment and one or more strips of bf16
//   multiply_add_fp8(sums, a, b)    sums += a * b^T for two of each in FP8, 128 columns in all, if the target can
//
// Numbers. FP8 is the architecture's own, whose largest value is kFp8Max.
//   pack_bf16(low, high)            two f32, rounded
//   low_halves(a, b), high_halves   16 bits of each of two words
//   low_f16(word)                   its lower half, widened
//   interleave(even, odd)           the bytes of two words, in turn
//   look_up(table, codes)           for each byte of `codes`, the one of the table's eight that its low bits name
//   dot_bytes(a, b, sum)            sum + the products of four signed bytes
//   pack_fp8(a, b, c, d)            four f32 within kFp8Max, rounded
//   from_ocp(bytes)                 four OCP e4m3 as FP8, exactly, divided by kOcpFactor
//   ocp_to_bf16(bytes)              the same as bf16
//   scaled_ocp_to_bf16(bytes, s)    those times s: exactly for a power of two, and otherwise to within 2^-7
//   fp4_scale<kQuick>(byte)         an MXFP4 block's scale; kQuick serves for bytes up to kQuickFp4Scales
//   fp4_to_bf16(codes, scale)       eight e2m1 times that scale
//   fp4_to_shuffled_bf16(codes, scale)  the same in the cheapest order, into which `shuffled_as_fp4` puts 8 bf16
//   half_shuffled_as_fp4(four)      likewise, where two neighbouring lanes hold the 8
//   times_pair(a, b)                the products of two pairs of bf16, rounded
//   ocp_to_small_bf16(bytes), fp4_to_small_bf16(codes)  cheaper still: times 2^kSmallOcp, and shuffled, 2^kSmallFp4
//   raised(pair)                    two bf16 times 2^kRaised, which keeps their products with those from underflowing
//   fp4_to_fp8(codes, table)        eight e2m1, each magnitude looked up in eight bytes of FP8; see fp4.hpp
//
// Shared memory.
//   swizzle<kQuads>(row)            with Quad i of each row of kQuads kept at i ^ swizzle(row), a strip is read
//                                   from consecutive i without a bank conflict. It is below kSwizzledQuads
//   load_strip(tile, stride)        kLines x kStripColumns bf16; a lane's word w starts at column `strip_column(w)`.
//                                   No conflicts if rows of a multiple of 128 bytes are padded by kRowPadding bytes
//   load_transposed(tile, stride, strips)  kStripColumns x 4 kLines bf16 turned over into 4 strips, to go with
//   to_fragment(sums)               kStripColumns columns of Sums, rounded to bf16
//   transposed_pair(sums, i)        of the 4 Sums of those strips, the i-th of a lane's kPairs pairs of neighbours
//   shared_add(counter, value)      atomic; returns the value before
//   barrier()                       for the workgroup, ordering its memory
//   wave_barrier()                  the same for the wave
//
// Global memory. Addresses have 64 bits everywhere.
//   load_once(address)              16 bytes that will not be read again
//   load_byte(address)              a byte whose neighbours will be needed later
//   prefetch(address)               brings a line into the L2, if the target can. It may come before `begin_kernel`
//   copy_async(to, from, valid)     each active lane's kCopyBytes, or zeros, straight into shared memory at
//                                   to + lane() * kCopyBytes; `to` is the same in all lanes, and `from` readable
//   commit_copies(), wait_copies<n>()  closes a group of copies; waits until at most n groups are pending
//   load_tagged(address), store_tagged(address, value)  for words that say themselves whether they have come, and order
//                                   nothing else. Each is atomic on the device, or in the node if it has 8 bytes
//   begin_kernel()                  comes first in a kernel launched `early`, and waits for the one before
//   reread(parameters)              the kernel's argument, for code outside its main loop. LLVM would keep all of it in
//                                   scalar registers, and spill them
//   unchanging(object)              likewise for an object in memory that no kernel writes
//   anew(value)                     likewise for a lane's number, so that what follows from it stays within a loop
//
// Across the wave: shuffle, shuffle_xor, ballot, and `uniform`, which tells the compiler that all lanes agree.
#pragma once

#include "offload/arch/mma.hpp"
#include "offload/hip/runtime.hpp"
#include "offload/numbers.hpp"
#include "offload/target.hpp"

// Programs' own kernels are compiled for all targets at once. The host's pass then only parses them.
#ifndef FERRY_TARGET
#if __CUDA_ARCH__ == 800
#define FERRY_TARGET sm_80
#elif defined(__CUDACC__)
#define FERRY_TARGET sm_90
#elif defined(__GFX10__)
#define FERRY_TARGET gfx1030
#elif defined(__GFX11__)
#define FERRY_TARGET gfx1100
#elif defined(__GFX12__)
#define FERRY_TARGET gfx1201
#elif defined(__gfx90a__)
#define FERRY_TARGET gfx90a
#elif defined(__gfx950__)
#define FERRY_TARGET gfx950
#else
#define FERRY_TARGET gfx942
#endif
#endif
// The file of primitives has the target's name, unless several targets share it.
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
#undef FERRY_PRIMITIVES
#define FERRY_PRIMITIVES rdna
#elif !defined(FERRY_PRIMITIVES)
#define FERRY_PRIMITIVES FERRY_TARGET
#endif
#define FERRY_QUOTED(text) #text
#define FERRY_QUOTE(text) FERRY_QUOTED(text)
#define FERRY_JOINED(a, b) a##b
#define FERRY_JOIN(a, b) FERRY_JOINED(a, b)

#define FERRY_DEVICE __device__ __forceinline__

namespace ferry {

constexpr Target kTarget = target_named(FERRY_QUOTE(FERRY_TARGET));

using Word = std::uint32_t;
struct alignas(8) Dual {
  Word word[2];
};
struct alignas(16) Quad {
  Word word[4];
};
using Four = matrix::Values<float, 4>;
using Sums = matrix::Values<float, 16 / kTarget.line_lanes>;

namespace tile {

constexpr int kLineLanes = kTarget.line_lanes, kSums = 16 / kLineLanes;
constexpr int kStripBytes = 16 * kLineLanes, kStripColumns = kStripBytes / 2;  // the second of bf16

template <int kStrips>
struct Strips {
  Quad strip[kStrips];
};

struct Neighbours {
  float first, second;
  int strip, column;
};

}  // namespace tile
}  // namespace ferry

// clang-format off
#include FERRY_QUOTE(offload/arch/FERRY_PRIMITIVES.hpp)
// clang-format on

namespace ferry::tile {

static_assert(Mma::kRows == 16 && Mma::kRowLanes == kLineLanes && Mma::kSums == kSums &&
              kWaveWidth == kTarget.wave_width);

FERRY_DEVICE int wave_index() { return uniform(int(threadIdx.x / kWaveWidth)); }
/// As `uniform`, at the price of a shuffle, by which NVIDIA's compiler too can keep what follows in uniform registers.
FERRY_DEVICE int agreed(int value) { return kWaveWidth == 32 ? shuffle(value, 0) : uniform(value); }
constexpr int kStripSums = kSums / kStrips;  // of a Sums, in each of its strips
constexpr int kPairs = 2 * kSums;            // of `transposed_pair`
constexpr int sum_strip(int r) { return r / kStripSums; }
constexpr int sum_offset(int r) { return Mma::sum_column(0, r); }
/// The first lane of a line.
constexpr int lane_of(int line) { return kLineStep == 1 ? kLineLanes * line : line; }

FERRY_DEVICE void multiply_add(Sums& sums, const Fragment& a, const Quad& b) { multiply_add<1>(&sums, a, {b}); }

// Named only in code that a target without FP8 products leaves out.
#ifdef FERRY_LACKS_FP8
__device__ void multiply_add_fp8(Sums& sums, const Fragment (&a)[2], const Quad (&b)[2]);
__device__ Word pack_fp8(float a, float b, float c, float d);
__device__ Word from_ocp(Word bytes);
__device__ Dual fp4_to_fp8(Word codes, Dual table);
#endif

#ifndef __CUDACC__
template <class Scale>
FERRY_DEVICE Quad fp4_to_shuffled_bf16(Word codes, const Scale& scale) {
  return fp4_to_bf16(codes, scale);
}
FERRY_DEVICE Quad shuffled_as_fp4(const Quad& x) { return x; }
FERRY_DEVICE Dual half_shuffled_as_fp4(const Dual& half) { return half; }
FERRY_DEVICE Word times_pair(Word a, Word b) {
  return pack_bf16(float_of(a << 16) * float_of(b << 16), float_of(a & 0xFFFF0000) * float_of(b & 0xFFFF0000));
}
constexpr int kSmallOcp = -__builtin_ctz(int(kOcpFactor)), kSmallFp4 = 0, kRaised = 0;
FERRY_DEVICE Dual ocp_to_small_bf16(Word bytes) { return ocp_to_bf16(bytes); }
FERRY_DEVICE Quad fp4_to_small_bf16(Word codes) { return fp4_to_bf16(codes, fp4_scale<true>(127)); }
FERRY_DEVICE Word raised(Word pair) { return pair; }
#endif

/// sums[i] += a * strip(i)^T. Two at a time overlap, and hold few registers.
template <int kCount, class Strip>
FERRY_DEVICE void multiply_add_each(Sums* sums, const Fragment& a, Strip strip) {
  if constexpr (kCount == 1) {
    multiply_add(*sums, a, strip(0));
  } else {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) multiply_add(sums + i, a, {strip(i), strip(i + 1)});
  }
}

FERRY_DEVICE int count_bits(Word word) { return __builtin_popcount(word); }

FERRY_DEVICE Quad load_quad(const void* address) { return *static_cast<const Quad*>(address); }

FERRY_DEVICE Four widened(const Dual& four) {
  const auto [low, high] = four.word;
  return {{float_of(low << 16), float_of(low & 0xFFFF0000), float_of(high << 16), float_of(high & 0xFFFF0000)}};
}
FERRY_DEVICE Dual rounded(const Four& four) {
  return {{pack_bf16(four.value[0], four.value[1]), pack_bf16(four.value[2], four.value[3])}};
}

/// One half of 16 bytes.
FERRY_DEVICE Quad ocp_to_bf16(const Quad& bytes, int half) {
  const Dual low = ocp_to_bf16(bytes.word[2 * half]), high = ocp_to_bf16(bytes.word[2 * half + 1]);
  return {{low.word[0], low.word[1], high.word[0], high.word[1]}};
}

/// Over the lanes of a line.
FERRY_DEVICE float line_sum(float value) {
  return mma::reduce_row<Mma>(
      value, [](float a, float b) { return a + b; }, [](float a, int mask) { return shuffle_xor(a, mask); });
}
template <class T>
FERRY_DEVICE T line_max(T value) {
  return mma::reduce_row<Mma>(
      value, [](T a, T b) { return greater(a, b); }, [](T a, int mask) { return shuffle_xor(a, mask); });
}

template <class T>
FERRY_DEVICE T wave_sum(T value) {
#pragma unroll
  for (int step = kWaveWidth / 2; step > 0; step /= 2) value += shuffle_xor(value, step);
  return value;
}
template <class T>
FERRY_DEVICE T wave_max(T value) {
#pragma unroll
  for (int step = kWaveWidth / 2; step > 0; step /= 2) value = greater(value, shuffle_xor(value, step));
  return value;
}

/// For a body's callback that this kernel has no use for.
struct Ignore {
  template <class... Arguments>
  FERRY_DEVICE void operator()(const Arguments&...) const {}
};

/// Four bf16 of a body's input: in memory, and where the resident step finds them in its mirror.
struct Wanted {
  const bf16* address;
  int offset;
};

/// How a body that several kernels share runs: as a kernel of its own, whose argument it is given. It calls `ready`
/// or `glance` before it reads what an earlier kernel may have written. The resident step's is `resident::Visit`.
struct OwnKernel {
  static constexpr bool stopped = false;

  static FERRY_DEVICE void ready() { begin_kernel(); }
  static FERRY_DEVICE Word glance() { return begin_kernel(), 0; }
  static FERRY_DEVICE void settle(Word) {}
  static FERRY_DEVICE void conclude() { barrier(); }
  static FERRY_DEVICE void go_on() {}
  template <int kCount, class Which>
  static FERRY_DEVICE void take(Dual (&fours)[kCount], Which wanted) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) fours[i] = *reinterpret_cast<const Dual*>(wanted(i).address);
  }
  static FERRY_DEVICE void mirror(int, const Dual&) {}
  template <class Parameters>
  static FERRY_DEVICE const Parameters& again(const Parameters& parameters) {
    return reread(parameters);
  }
};

/// The workgroup's shared memory, whose size the launch gives.
template <class Layout>
FERRY_DEVICE Layout& dynamic_shared() {
  static_assert(sizeof(Layout) <= kTarget.shared_bytes, "the layout does not fit this GPU's shared memory");
  extern __shared__ Quad shared_quads[];
  return *reinterpret_cast<Layout*>(shared_quads);
}

}  // namespace ferry::tile
