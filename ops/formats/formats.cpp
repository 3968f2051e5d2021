#include <ferry/formats.hpp>

#include "offload/call.hpp"
#include "ops/formats/kernels.hpp"

namespace ferry {

void fill_random(Context& ctx, const View& array, std::uint64_t seed, RandomBits bits) {
  Call call{ctx, "fill_random"};
  if (call.run_tuned(RandomCall{array, seed, bits})) return;
  call.run_portable([&](const Launch& launch) { fill_random_omp(launch, array, seed, bits); });
}

void convert(Context& ctx, ConstView in, View out) {
  Call call{ctx, "convert"};
  const Call::Types types{Type::f32, Type::bf16, Type::f16, Type::e4m3, Type::e4m3_fnuz};
  call.rows("in", in, types, {kAny, kAny});
  call.output_rows("out", out, types, in.extents());
  if (call.run_tuned(ConvertCall{in, out})) return;
  call.run_portable([&](const Launch& launch) { convert_omp(launch, in, out); });
}

void quantize(Context& ctx, ConstView x, View values, View scales, std::optional<Block> block, ScaleRule rule,
              ConstView importance) {
  Call call{ctx, "quantize"};
  call.rows("x", x, {Type::f32, Type::bf16, Type::f16}, {kAny, kAny});
  const Matrix matrix = check_matrix(call, "values", {values, scales, block}, x.extents());
  call.require(bool{scales}, "values is {}; expected e4m3, e4m3_fnuz or e2m1x2", name_of(values.type()));
  call.writes("values");
  call.writes("values's scales");
  if (importance) {
    call.require(rule == ScaleRule::least_error, "importance needs the rule least_error");
    call.rows("importance", importance, {Type::f32}, {x.extent(1)});
  }
  if (values.type() == Type::e2m1x2) {
    call.run_portable([&](const Launch& launch) { quantize_mxfp4_omp(launch, x, values, scales, rule, importance); });
    return;
  }
  call.require(rule == ScaleRule::usual || rule == ScaleRule::round_up, "FP8 takes the rule usual or round_up");
  call.run_portable([&](const Launch& launch) {
    quantize_fp8_omp(launch, x, values, scales, matrix.block, rule == ScaleRule::round_up);
  });
}

void dequantize(Context& ctx, const Weights& matrix, View out) {
  Call call{ctx, "dequantize"};
  call.output_rows("out", out, {Type::f32, Type::bf16, Type::f16}, {kAny, kAny});
  const Matrix checked = check_matrix(call, "matrix", matrix, out.extents());
  call.require(is_gguf(checked.type) || matrix.scales, "matrix is {}; expected FP8 or MXFP4, or GGUF's blocks",
               name_of(checked.type));
  if (call.run_tuned(DequantizeCall{checked, out})) return;
  call.run_portable([&](const Launch& launch) {
    is_gguf(checked.type) ? gguf_rows_omp(launch, matrix.values, {}, out) : dequantize_omp(launch, checked, out);
  });
}

}  // namespace ferry
