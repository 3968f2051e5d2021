// What every shader starts with. Its own specialisation constants have the ids from 2 on.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "offload/vulkan/shared.h"

// SignedZeroInfNanPreserve for f32. Without it a driver may assume that there are none.
spirv_execution_mode(capabilities = [4466], 4461, 32);

layout(local_size_x = 256, local_size_x_id = 0) in;
layout(constant_id = 0) const int kThreads = 256;
layout(constant_id = 1) const int kSubgroup = 32;

// Declares the arguments as `a`, behind a `Preamble`; and `workgroup()`, its number in the whole grid.
#define FERRY_ARGUMENTS(Arguments)                                            \
  layout(push_constant, scalar) uniform Pushed {                              \
    Index first_workgroup;                                                    \
    Address spare_word;                                                       \
    Arguments a;                                                              \
  };                                                                          \
  uint workgroup() { return uint(first_workgroup) + gl_WorkGroupID.x; }       \
  Index thread_of_grid() { return Index(workgroup()) * kThreads + thread(); } \
  Address spare_address() { return spare_word; }

// The masks change nothing, but tell the compiler that a division by a constant is a shift.
int lane() { return int(gl_SubgroupInvocationID) & kSubgroup - 1; }
int thread() { return (int(gl_SubgroupID) & 255) * kSubgroup + lane(); }
int ceil_div(int a, int b) { return (a + b - 1) / b; }

// These run `statement` for each i under a constant `count`, which is at most the number in their name. NVIDIA's driver
// unrolls no loop with a shuffle or a barrier in it, and then keeps the arrays that i indexes in memory. Mesa crashes
// on an index past an array, even in code that never runs.
#define FERRY_REPEAT_4(i, count, statement) FERRY_TWO(i, 0, count, statement) FERRY_TWO(i, 2, count, statement)
#define FERRY_REPEAT_6(i, count, statement) FERRY_SIX(i, 0, count, statement)
#define FERRY_REPEAT_18(i, count, statement) \
  FERRY_SIX(i, 0, count, statement) FERRY_SIX(i, 6, count, statement) FERRY_SIX(i, 12, count, statement)
#define FERRY_SIX(i, n, count, s) FERRY_TWO(i, n, count, s) FERRY_TWO(i, n + 2, count, s) FERRY_TWO(i, n + 4, count, s)
#define FERRY_TWO(i, n, count, s) FERRY_ONE(i, n, count, s) FERRY_ONE(i, n + 1, count, s)
#define FERRY_ONE(i, n, count, s) \
  if (n < (count)) {              \
    int i = (n) % (count);        \
    s;                            \
  }
// For each power of two from `first` up to `end`.
#define FERRY_STEPS(step, first, end, statement) \
  FERRY_REPEAT_6(bit, 6, int step = 1 << bit; if (step >= (first) && step < (end)) statement)

// Over each run of `lanes` neighbours in a subgroup, which is a power of two. All threads of the subgroup call them.
float sum_across(float value, int lanes) {
  FERRY_STEPS(step, 1, lanes, value += subgroupShuffleXor(value, step))
  return value;
}
uint max_across(uint value, int lanes) {
  FERRY_STEPS(step, 1, lanes, value = max(value, subgroupShuffleXor(value, step)))
  return value;
}

// Memory, as in `U32(address).at`. An address is a multiple of its type's size.
#define FERRY_POINTER(Name, Type, bytes) \
  layout(buffer_reference, scalar, buffer_reference_align = bytes) buffer Name { Type at; }
FERRY_POINTER(U8, uint8_t, 1);
FERRY_POINTER(U16, uint16_t, 2);
FERRY_POINTER(U32, uint, 4);
FERRY_POINTER(I32, int, 4);
FERRY_POINTER(F32, float, 4);
FERRY_POINTER(U64, uint64_t, 8);
FERRY_POINTER(U32x2, uvec2, 8);
FERRY_POINTER(U32x4, uvec4, 16);

// The last arguments of an atomic function on shared memory.
#define kInWorkgroup gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed

// Entry i of an array of i32 or f32.
#define INTEGER(array, i) I32((array) + 4 * Index(i)).at
#define FLOAT(array, i) F32((array) + 4 * Index(i)).at

// Likewise, for an array that may be absent. Lavapipe makes a load that all threads share even in a short branch that
// none takes, so there is no branch.
Address spare_address();
int integer_or(Address array, Index i, int otherwise) {
  return mix(otherwise, I32(mix(spare_address(), array + 4 * i, array != 0)).at, array != 0);
}
float float_or(Address array, Index i, float otherwise) {
  return intBitsToFloat(integer_or(array, i, floatBitsToInt(otherwise)));
}

#include "offload/vulkan/numbers.glsl"
