// What only Hopper has: bulk tensor copies, barriers in shared memory, and products by a warpgroup of four waves.
// The emulator models none of it, so a main loop that uses this file has a twin on tile.hpp alone.
#pragma once

#include <cuda.h>

#include "offload/arch/tile.hpp"

namespace ferry::hopper {

using ptx::shared_address, tile::agreed;

/// A stack of matrices of bytes, to be copied in boxes. Boxes of 128-byte rows get `swizzled`.
inline CUtensorMap tensor_map(const void* data, const Index (&extents)[3], const Index (&strides)[2], int box_bytes,
                              int box_rows) {
  void* encode = nullptr;
  hip::check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault),
             "finding cuTensorMapEncodeTiled");
  const cuuint64_t sizes[] = {cuuint64_t(extents[0]), cuuint64_t(extents[1]), cuuint64_t(extents[2])};
  const cuuint64_t steps[] = {cuuint64_t(extents[1] > 1 ? strides[0] : 16),
                              cuuint64_t(extents[2] > 1 ? strides[1] : 16)};
  const cuuint32_t box[] = {cuuint32_t(box_bytes), cuuint32_t(box_rows), 1}, ones[] = {1, 1, 1};
  CUtensorMap map;
  if (!encode ||
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
          &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 3, const_cast<void*>(data), sizes, steps, box, ones,
          CU_TENSOR_MAP_INTERLEAVE_NONE, box_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
          CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
    throw Error("GPU: the driver refused to describe the weights for bulk copies");
  return map;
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
  FERRY_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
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

/// A thread must not end before its copies do.
FERRY_DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

FERRY_DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Brings a line into the L2.
FERRY_DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// A barrier for some of the waves. `number` is from 1 to 15.
template <int kThreads>
FERRY_DEVICE void meet(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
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

/// A wave's 16 rows of a product, as one Sums for each 8 columns.
constexpr int kMostColumns = 160;
using Products = Sums[kMostColumns / 8];

FERRY_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FERRY_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
FERRY_DEVICE void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// After a wait: keeps the compiler from reading the sums before it.
template <int kColumns>
FERRY_DEVICE void settle(Sums* sums) {
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) asm volatile("" : "+f"(sums[i / 4].value[i % 4])::"memory");
}

/// Describes swizzled rows of 128 bytes, which start on a boundary of 1024. Adding 1 moves on by a Quad.
FERRY_DEVICE std::uint64_t describe_rows(const void* rows) {
  return shared_address(rows) >> 4 | std::uint64_t{1} << 16 | std::uint64_t{1024 >> 4} << 32 | std::uint64_t{1} << 62;
}

/// The same rows for a product that sums down them. Their columns go on in further blocks, `block_bytes` apart.
FERRY_DEVICE std::uint64_t describe_columns(const void* rows, int block_bytes) {
  return describe_rows(rows) + (std::uint64_t(block_bytes / 16 - 1) << 16);
}

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are pieces of assembly
#define FERRY_4(j) "+f"(sums[j].value[0]), "+f"(sums[j].value[1]), "+f"(sums[j].value[2]), "+f"(sums[j].value[3])
#define FERRY_8(j) FERRY_4(j), FERRY_4(j + 1)
#define FERRY_SUMS_8 FERRY_4(0)
#define FERRY_SUMS_16 FERRY_8(0)
#define FERRY_SUMS_32 FERRY_SUMS_16, FERRY_8(2)
#define FERRY_SUMS_64 FERRY_SUMS_32, FERRY_8(4), FERRY_8(6)
#define FERRY_SUMS_96 FERRY_SUMS_64, FERRY_8(8), FERRY_8(10)
#define FERRY_SUMS_128 FERRY_SUMS_96, FERRY_8(12), FERRY_8(14)
#define FERRY_SUMS_144 FERRY_SUMS_128, FERRY_8(16)
#define FERRY_SUMS_160 FERRY_SUMS_144, FERRY_8(18)
#define FERRY_NAMES_8 "%0, %1, %2, %3"
#define FERRY_NAMES_16 FERRY_NAMES_8 ", %4, %5, %6, %7"
#define FERRY_NAMES_32 FERRY_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FERRY_NAMES_64 FERRY_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FERRY_NAMES_96 FERRY_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define FERRY_NAMES_128 FERRY_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FERRY_NAMES_144 FERRY_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define FERRY_NAMES_160 FERRY_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define FERRY_SHARED_WGMMA(n, operands, flag, transposed)                                                        \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " flag ", 0;\nwgmma.mma_async.sync.aligned.m64n" #n         \
               "k16.f32.bf16.bf16 {" FERRY_NAMES_##n "}, " operands ", add, 1, 1, 0, " #transposed ";\n}"        \
               : FERRY_SUMS_##n                                                                                  \
               : "l"(a), "l"(b), "r"(int{add}))
#define FERRY_WGMMA(n, types, ending, operands, flag)                                                           \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " flag ", 0;\nwgmma.mma_async.sync.aligned.m64n" #n types  \
               " {" FERRY_NAMES_##n "}, " operands ", add, " ending ";\n}"                                      \
               : FERRY_SUMS_##n                                                                                 \
               : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(b), "r"(int{add}))
#define FERRY_WIDTH(n, operands, flag)                                                                \
  if constexpr (kColumns == n && kFp8) FERRY_WGMMA(n, "k32.f32.e4m3.e4m3", "1, 1", operands, flag);   \
  if constexpr (kColumns == n && !kFp8) FERRY_WGMMA(n, "k16.f32.bf16.bf16", "1, 1, 0", operands, flag)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

/// Starts sums = (add ? sums : 0) + a * b^T over 32 bytes of kColumns described rows. `a` is laid out as for mma.sync.
template <int kColumns, bool kFp8>
FERRY_DEVICE void multiply(Sums* sums, const Quad& a, std::uint64_t b, bool add) {
  static_assert(kColumns <= kMostColumns && (kColumns % 32 == 0 || kColumns == 8 || kColumns == 16 || kColumns == 144));
  FERRY_WIDTH(8, "{%4, %5, %6, %7}, %8", "%9");
  FERRY_WIDTH(16, "{%8, %9, %10, %11}, %12", "%13");
  FERRY_WIDTH(32, "{%16, %17, %18, %19}, %20", "%21");
  FERRY_WIDTH(64, "{%32, %33, %34, %35}, %36", "%37");
  FERRY_WIDTH(96, "{%48, %49, %50, %51}, %52", "%53");
  FERRY_WIDTH(128, "{%64, %65, %66, %67}, %68", "%69");
  FERRY_WIDTH(144, "{%72, %73, %74, %75}, %76", "%77");
  FERRY_WIDTH(160, "{%80, %81, %82, %83}, %84", "%85");
}

/// The same in bf16 for 64 described rows of each side.
FERRY_DEVICE void multiply_rows(Sums (&sums)[8], std::uint64_t a, std::uint64_t b, bool add) {
  FERRY_SHARED_WGMMA(64, "%32, %33", "%34", 0);
}
/// Starts sums = (add ? sums : 0) + a * b, for 16 rows of b by 128 described columns.
FERRY_DEVICE void multiply_columns(Sums* sums, std::uint64_t a, std::uint64_t b, bool add) {
  FERRY_SHARED_WGMMA(128, "%64, %65", "%66", 1);
}

}  // namespace ferry::hopper
