// Hopper's products by a warpgroup of four waves, which run while the waves go on.
#pragma once

#include "offload/arch/hopper.hpp"

namespace ferry::hopper {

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
  const Word place = shared_address(rows) & 0x3FFFF;  // without the rank in a cluster
  return place >> 4 | std::uint64_t{1} << 16 | std::uint64_t{1024 >> 4} << 32 | std::uint64_t{1} << 62;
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
#define FERRY_SUMS_16 FERRY_SUMS_8, FERRY_4(1)
#define FERRY_SUMS_24 FERRY_SUMS_16, FERRY_4(2)
#define FERRY_SUMS_32 FERRY_SUMS_24, FERRY_4(3)
#define FERRY_SUMS_48 FERRY_SUMS_32, FERRY_8(4)
#define FERRY_SUMS_64 FERRY_SUMS_48, FERRY_8(6)
#define FERRY_SUMS_96 FERRY_SUMS_64, FERRY_8(8), FERRY_8(10)
#define FERRY_SUMS_128 FERRY_SUMS_96, FERRY_8(12), FERRY_8(14)
#define FERRY_SUMS_144 FERRY_SUMS_128, FERRY_8(16)
#define FERRY_SUMS_160 FERRY_SUMS_144, FERRY_8(18)
#define FERRY_SUMS_192 FERRY_SUMS_160, FERRY_8(20), FERRY_8(22)
#define FERRY_SUMS_224 FERRY_SUMS_192, FERRY_8(24), FERRY_8(26)
#define FERRY_SUMS_256 FERRY_SUMS_224, FERRY_8(28), FERRY_8(30)
#define FERRY_NAMES_8 "%0, %1, %2, %3"
#define FERRY_NAMES_16 FERRY_NAMES_8 ", %4, %5, %6, %7"
#define FERRY_NAMES_24 FERRY_NAMES_16 ", %8, %9, %10, %11"
#define FERRY_NAMES_32 FERRY_NAMES_24 ", %12, %13, %14, %15"
#define FERRY_NAMES_48 FERRY_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define FERRY_NAMES_64 FERRY_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FERRY_NAMES_96 FERRY_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define FERRY_NAMES_128 FERRY_NAMES_96 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FERRY_NAMES_144 FERRY_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define FERRY_NAMES_160 FERRY_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define FERRY_NAMES_192 FERRY_NAMES_160 \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define FERRY_NAMES_224 FERRY_NAMES_192 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define FERRY_NAMES_256 FERRY_NAMES_224 \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define FERRY_WGMMA(n, types, operands, flag, ending, ...)                                                      \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " flag ", 0;\nwgmma.mma_async.sync.aligned.m64n" #n types  \
               " {" FERRY_NAMES_##n "}, " operands ", add, 1, 1" ending ";\n}"                                  \
               : FERRY_SUMS_##n : __VA_ARGS__)
#define FERRY_REGISTERS \
  "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(b), "r"(int{add}), "n"(int{kDownB})
#define FERRY_FROM_REGISTERS(n, operands, flag, down)                                                       \
  if constexpr (kColumns == n && kFp8) FERRY_WGMMA(n, "k32.f32.e4m3.e4m3", operands, flag, "", FERRY_REGISTERS); \
  if constexpr (kColumns == n && !kFp8) FERRY_WGMMA(n, "k16.f32.bf16.bf16", operands, flag, ", " down, FERRY_REGISTERS)
#define FERRY_SHARED "l"(a), "l"(b), "r"(int{add}), "n"(int{kDownA}), "n"(int{kDownB})
#define FERRY_FROM_SHARED(n, operands, flag, down)                                                             \
  if constexpr (kColumns == n && kF16) FERRY_WGMMA(n, "k16.f32.f16.f16", operands, flag, ", " down, FERRY_SHARED); \
  if constexpr (kColumns == n && !kF16) FERRY_WGMMA(n, "k16.f32.bf16.bf16", operands, flag, ", " down, FERRY_SHARED)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

/// Starts sums = (add ? sums : 0) + a * b^T over 32 bytes of kColumns described rows; or with kDownB, a * b over 16
/// rows of described columns. `a` is laid out as for mma.sync.
template <int kColumns, bool kFp8, bool kDownB = false>
FERRY_DEVICE void multiply(Sums* sums, const Quad& a, std::uint64_t b, bool add) {
  static_assert(kColumns <= kMostColumns &&
                (kColumns % (kColumns < 32 ? 8 : 32) == 0 || kColumns == 48 || kColumns == 144));
  FERRY_FROM_REGISTERS(8, "{%4, %5, %6, %7}, %8", "%9", "%10");
  FERRY_FROM_REGISTERS(16, "{%8, %9, %10, %11}, %12", "%13", "%14");
  FERRY_FROM_REGISTERS(24, "{%12, %13, %14, %15}, %16", "%17", "%18");
  FERRY_FROM_REGISTERS(32, "{%16, %17, %18, %19}, %20", "%21", "%22");
  FERRY_FROM_REGISTERS(48, "{%24, %25, %26, %27}, %28", "%29", "%30");
  FERRY_FROM_REGISTERS(64, "{%32, %33, %34, %35}, %36", "%37", "%38");
  FERRY_FROM_REGISTERS(96, "{%48, %49, %50, %51}, %52", "%53", "%54");
  FERRY_FROM_REGISTERS(128, "{%64, %65, %66, %67}, %68", "%69", "%70");
  FERRY_FROM_REGISTERS(144, "{%72, %73, %74, %75}, %76", "%77", "%78");
  FERRY_FROM_REGISTERS(160, "{%80, %81, %82, %83}, %84", "%85", "%86");
}

/// The same in bf16 or f16, with `a` described too.
template <int kColumns, bool kDownA = false, bool kDownB = false, bool kF16 = false>
FERRY_DEVICE void multiply_shared(Sums* sums, std::uint64_t a, std::uint64_t b, bool add) {
  static_assert(kColumns % 64 == 0 && kColumns <= 256);
  FERRY_FROM_SHARED(64, "%32, %33", "%34", "%35, %36");
  FERRY_FROM_SHARED(128, "%64, %65", "%66", "%67, %68");
  FERRY_FROM_SHARED(192, "%96, %97", "%98", "%99, %100");
  FERRY_FROM_SHARED(256, "%128, %129", "%130", "%131, %132");
}

}  // namespace ferry::hopper
