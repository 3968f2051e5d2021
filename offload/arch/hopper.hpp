// What only Hopper has: bulk tensor copies, clusters and barriers in shared memory; and in wgmma.hpp, its products.
// The emulator models none of it, so a main loop that uses this file has a twin on tile.hpp alone.
#pragma once

#include <cuda.h>

#include "offload/arch/tile.hpp"

namespace ferry::hopper {

using ptx::shared_address, tile::agreed;

constexpr int kGroupThreads = 128;

/// An array of bytes, to be copied in boxes. The innermost extent comes first, and has no stride. Boxes of 128-byte
/// rows get `swizzled`. With `long_reads`, the L2 fetches 256 bytes at a time.
template <int kRank>
CUtensorMap tensor_map(const void* data, const Index (&extents)[kRank], const Index (&strides)[kRank - 1],
                       const int (&box)[kRank], bool long_reads = true) {
  static void* const encode = [] {
    void* function = nullptr;
    hip::check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
               "finding cuTensorMapEncodeTiled");
    return function;
  }();
  cuuint64_t sizes[kRank], steps[kRank];
  cuuint32_t sides[kRank], ones[kRank];
  for (int d = 0; d < kRank; ++d) {
    sizes[d] = extents[d], sides[d] = box[d], ones[d] = 1;
    steps[d] = d > 0 && extents[d] > 1 ? strides[d - 1] : 16;
  }
  CUtensorMap map;
  if (!encode ||
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
          &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, kRank, const_cast<void*>(data), sizes, steps + 1, sides, ones,
          CU_TENSOR_MAP_INTERLEAVE_NONE, box[0] == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
          long_reads ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
    throw Error("GPU: the driver refused to describe an array for bulk copies");
  return map;
}

/// A stack of matrices, of which a box has one.
inline CUtensorMap tensor_map(const void* data, const Index (&extents)[3], const Index (&strides)[2], int box_bytes,
                              int box_rows, bool long_reads = true) {
  return tensor_map<3>(data, extents, strides, {box_bytes, box_rows, 1}, long_reads);
}

/// Where Quad i of a 128-byte row lies.
constexpr int swizzled(int i, int row) { return i ^ row % 8; }

/// Opens when its arrivals, and the bytes that they announced, have come; then it starts again in the other phase.
class Barrier {
 public:
  FERRY_DEVICE void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  FERRY_DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }
  FERRY_DEVICE void arrive(int times) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(times) : "memory");
  }
  FERRY_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  /// At this barrier's place in member `rank` of the cluster.
  FERRY_DEVICE void arrive_in(int rank) {
    asm volatile(
        "{\n.reg .b32 far;\nmapa.shared::cluster.u32 far, %0, %1;\nmbarrier.arrive.shared::cluster.b64 _, [far];\n}" ::
            "r"(address()),
        "r"(rank)
        : "memory");
  }
  /// Arrives once this thread's `copy` calls so far have finished.
  FERRY_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }
  FERRY_DEVICE void wait(int phase) {
    asm volatile(
        "{\n.reg .pred open;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1;\n@!open bra again;\n}" ::
            "r"(address()),
        "r"(phase)
        : "memory");
  }
  FERRY_DEVICE unsigned address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

/// A place in a ring, and the phase in which its barriers are.
struct Cursor {
  FERRY_DEVICE Cursor next(int slots, int step = 1) const {
    return slot + step < slots ? Cursor{slot + step, phase} : Cursor{slot + step - slots, phase ^ 1};
  }
  int slot = 0, phase = 0;
};

/// Data that is read `once` is the first to leave the L2.
FERRY_DEVICE void copy_box(void* to, const CUtensorMap& map, int byte, int row, int matrix, bool once,
                           const Barrier& done) {
  std::uint64_t first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
      "l"(&map), "r"(byte), "r"(row), "r"(matrix), "r"(done.address()), "l"(once ? first : normal)
      : "memory");
}

/// From a map of four dimensions, whose first is the box's own 128 bytes. It is read once.
FERRY_DEVICE void copy_slices(void* to, const CUtensorMap& map, int row, int slice, int matrix, const Barrier& done) {
  std::uint64_t first;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {0, %2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
      "l"(&map), "r"(row), "r"(slice), "r"(matrix), "r"(done.address()), "l"(first)
      : "memory");
}

/// To the same place in both members of a cluster, and likewise to their barriers.
FERRY_DEVICE void copy_box_to_both(void* to, const CUtensorMap& map, int byte, int row, int matrix,
                                   const Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
      "l"(&map), "r"(byte), "r"(row), "r"(matrix), "r"(done.address()), "h"(std::uint16_t{3})
      : "memory");
}

/// What lies outside the matrix is dropped.
FERRY_DEVICE void store_box(const CUtensorMap& map, int byte, int row, int matrix, const void* from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(byte), "r"(row), "r"(matrix), "r"(shared_address(from))
      : "memory");
}
/// Until all but kPending of this thread's boxes have been read.
template <int kPending>
FERRY_DEVICE void wait_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// The reverse of ldmatrix.
FERRY_DEVICE void store_matrices(void* row, const Quad& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(words.word[0]), "r"(words.word[1]), "r"(words.word[2]), "r"(words.word[3])
               : "memory");
}

FERRY_DEVICE float least_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// True in one lane. The compiler then knows that only one goes on.
FERRY_DEVICE bool elected() {
  Word chosen;
  asm volatile("{\n.reg .pred one;\nelect.sync _|one, 0xFFFFFFFF;\nselp.b32 %0, 1, 0, one;\n}" : "=r"(chosen));
  return chosen;
}

/// A run of whole Quads that is read once.
FERRY_DEVICE void copy_run(void* to, const void* from, int bytes, const Barrier& done) {
  std::uint64_t first;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(done.address()), "l"(first)
      : "memory");
}

/// If `wanted`, copies Quad `index` from `base` on. One block of assembly: the compiler would branch around each copy,
/// and keep each address in two registers.
FERRY_DEVICE void copy_if(bool wanted, Quad& to, const std::byte* base, Word index) {
  asm volatile(
      "{\n.reg .pred wanted;\n.reg .b64 from;\nsetp.ne.b32 wanted, %3, 0;\nmad.wide.u32 from, %2, 16, %1;\n"
      "@wanted cp.async.cg.shared.global [%0], [from], 16;\n}" ::"r"(shared_address(&to)),
      "l"(base), "r"(index), "r"(int{wanted})
      : "memory");
}
template <int kBytes>
FERRY_DEVICE void copy(void* to, const void* from) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from), "n"(kBytes)
                 : "memory");
  }
}

/// If `wanted`, the first `bytes` of a Quad, and zeros.
FERRY_DEVICE void copy_part(bool wanted, Quad& to, const void* from, int bytes) {
  asm volatile(
      "{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %3, 0;\n@wanted cp.async.cg.shared.global [%0], [%1], 16, %2;\n}" ::
          "r"(shared_address(&to)),
      "l"(from), "r"(bytes), "r"(int{wanted})
      : "memory");
}
/// Zeros unless `valid`.
template <int kBytes>
FERRY_DEVICE void copy_or_clear(void* to, const void* from, bool valid) {
  if constexpr (kBytes == 16) {
    ptx::cp_async_16(to, from, valid ? 16 : 0);
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), "l"(from), "n"(kBytes),
                 "r"(valid ? kBytes : 0)
                 : "memory");
  }
}

/// A thread must not end before its copies do.
FERRY_DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Comes before the first use of a map in global memory, whose address an earlier one may have had.
FERRY_DEVICE void acquire_map(const CUtensorMap& map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(&map) : "memory");
}
FERRY_DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// A barrier for some of the waves. `number` is from 1 to 15.
template <int kThreads>
FERRY_DEVICE void meet(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

/// Counts towards such a barrier, and goes on.
template <int kThreads>
FERRY_DEVICE void pass_by(int number) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

/// A barrier for a cluster of workgroups, which orders their shared memory.
FERRY_DEVICE void await_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
FERRY_DEVICE void meet_cluster() {
  asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
  await_cluster();
}
/// Says that this thread reads the others' shared memory no more. None may end before `await_cluster`.
FERRY_DEVICE void leave_cluster() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }

/// What member `rank` of the cluster has in this place of its shared memory.
template <class T>
FERRY_DEVICE T of_member(const T& own, int rank) {
  return *static_cast<const T*>(__cluster_map_shared_rank(&own, rank));
}

/// The same value, which the compiler must now keep rather than work out again in each trip of a loop.
FERRY_DEVICE int kept(int value) { return tile::shuffle(value, tile::lane()); }

/// Lets bulk copies and warpgroup products see what threads wrote to shared memory, and keeps a later bulk copy from
/// overwriting what they are still loading. An arrival at a barrier does neither.
FERRY_DEVICE void share_with_engines() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int kRegisters>
FERRY_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
FERRY_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Turns over 8 x 8 bf16, of which each lane holds a pair.
FERRY_DEVICE Word transpose(Word pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// Turns over the 4 x 4 words of a line's lanes. From a pair of each of four Sums, a lane so gets a Sums' whole row.
FERRY_DEVICE Quad transpose_line(Quad quad) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int step = 1 + i / 2, low = i / 2 ? i % 2 : i % 2 * 2;
    const bool upper = tile::line_lane() & step;
    const Word other = tile::shuffle_xor(upper ? quad.word[low] : quad.word[low + step], step);
    quad.word[low] = upper ? other : quad.word[low];
    quad.word[low + step] = upper ? quad.word[low + step] : other;
  }
  return quad;
}

}  // namespace ferry::hopper
