// Cooperative matrices of f16 with f32 sums: kM x kK by kK x kN, in a workgroup of eight subgroups.
#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require

// SignedZeroInfNanPreserve and RoundingModeRTE for f16, so that what is too large becomes infinite.
spirv_execution_mode(capabilities = [4466], 4461, 16);
spirv_execution_mode(capabilities = [4467], 4462, 16);

// After those of weights, or as many others.
layout(constant_id = 11) const int kM = 16;
layout(constant_id = 12) const int kN = 16;
layout(constant_id = 13) const int kK = 16;

#define Left coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>
#define kByRows gl_CooperativeMatrixLayoutRowMajor
#define kByColumns gl_CooperativeMatrixLayoutColumnMajor

uint to_halves(vec2 values) { return packFloat2x16(f16vec2(values)); }
uvec4 to_halves(mat2x4 v) {
  return uvec4(to_halves(v[0].xy), to_halves(v[0].zw), to_halves(v[1].xy), to_halves(v[1].zw));
}
// The bits that f16 holds, as the first of two terms. A compiler may take rounding there and back for no change.
vec2 leading(vec2 values) { return uintBitsToFloat(floatBitsToUint(values) & 0xFFFFE000u); }
mat2x4 leading(mat2x4 v) { return mat2x4(leading(v[0].xy), leading(v[0].zw), leading(v[1].xy), leading(v[1].zw)); }

// For shared memory that only this subgroup uses.
void subgroup_barrier() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}
