#include <ferry/elementwise.hpp>

#include "support/device.hpp"

namespace ferry::test {

TEST_CASE("swiglu keeps its error bound", "[elementwise]") {
  const Type type = GENERATE(Type::f32, Type::bf16), out_type = GENERATE(Type::f32, Type::bf16);
  const Index width = GENERATE(0, 67, 2056);
  CAPTURE(type, out_type, width);
  Context ctx = context();
  const Array gate = normal(type, {3, width}, Seed{1}, 8), up = normal(type, gate.shape, Seed{2});
  const OnDevice out{ctx, nans(out_type, gate.shape), 8};
  swiglu(ctx, OnDevice{ctx, gate}, OnDevice{ctx, up, 16}, out);
  CHECK(worst_ratio(out.download(), reference::swiglu(gate, up)) <= 1);
}

TEST_CASE("swiglu stays finite where the exponential does not", "[elementwise]") {
  Context ctx = context();
  const OnDevice gate{ctx, Array{Type::f32, {1, 2}, std::vector{-1000.0, 1000.0}}};
  swiglu(ctx, gate, OnDevice{ctx, Array{Type::f32, {1, 2}, 2.0}}, gate);
  CHECK(gate.download().values == std::vector<double>{0, 2000});
}

TEST_CASE("embed copies rows, and gives zeros for an id outside the table", "[elementwise]") {
  const Type type = GENERATE(Type::f32, Type::bf16, Type::f16), out_type = GENERATE(Type::f32, Type::bf16);
  const Index hidden = GENERATE(13, 2056);
  CAPTURE(type, out_type, hidden);
  Context ctx = context();
  std::vector<double> listed{6, -1, 0, 7, 6, INT32_MAX};
  if (GENERATE(false, true)) listed.resize(listed.size() + ctx.info().compute_units, 3);
  const Array table = normal(type, {7, hidden}, Seed{1}), ids = list(listed);
  const OnDevice out{ctx, nans(out_type, {ids.size(), hidden})};
  embed(ctx, OnDevice{ctx, table, 8}, OnDevice{ctx, ids}, out);
  const Array actual = out.download();
  for (Index t = 0; t < ids.size(); ++t) {
    const auto id = Index(ids.values[t]);
    const auto row = id >= 0 && id < 7 ? table[id].values : std::vector<double>(hidden);
    CHECK(actual[t].values == list(row, out_type).values);
  }
}

TEST_CASE("bias_activate keeps its bound", "[elementwise]") {
  const Type type = GENERATE(Type::f64, Type::f32, Type::bf16);
  const Index width = GENERATE(0, 3, 67);  // several rows to a wave, and several waves to a row
  skip_f64_on_vulkan(type);
  const Array x = normal(type, {19, width}, Seed{1}, 3), bias = normal(type, {width}, Seed{2});
  Context ctx = context();
  for (const Activation f : {Activation::identity, Activation::relu, Activation::gelu, Activation::gelu_tanh,
                             Activation::tanh, Activation::silu}) {
    CAPTURE(type, width, f);
    if (is_vulkan() && f != Activation::identity) break;
    const OnDevice rows{ctx, x, 1}, out{ctx, nans(type, x.shape), 2};
    bias_activate(ctx, rows, OnDevice{ctx, bias}, f, out);
    CHECK(worst_ratio(out.download(), reference::bias_activate(x, bias, f)) <= 1);
    bias_activate(ctx, rows, {}, f, rows);
    CHECK(worst_ratio(rows.download(), reference::bias_activate(x, {}, f)) <= 1);
    const OnDevice nan{ctx, nans(type, {1, 1})};
    bias_activate(ctx, nan, {}, f, nan);
    CHECK(std::isnan(nan.download().values[0]));
  }
}

}  // namespace ferry::test
