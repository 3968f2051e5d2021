// The host's vector kernels, with each instruction set that this processor has. The operators use only the widest.
#include <ferry/linear.hpp>

#include <algorithm>
#include <cmath>

#include "offload/integers.hpp"
#include "ops/linear/host.hpp"
#include "support/device.hpp"

namespace ferry::test {
namespace {

Matrix as_matrix(const Weights& stack) {
  const auto stride = [](const ConstView& view, int d) { return view ? view.stride(d) * size_of(view.type()) : 0; };
  const ConstView &values = stack.values, &scales = stack.scales;
  return {.type = values.type(),
          .count = values.extent(0),
          .rows = values.extent(1),
          .columns = values.extent(2) * (values.type() == Type::e2m1x2 ? 2 : 1),
          .values = static_cast<const std::byte*>(values.data()),
          .matrix_stride = stride(values, 0),
          .row_stride = stride(values, 1),
          .scales = static_cast<const std::byte*>(scales.data()),
          .scale_matrix_stride = stride(scales, 0),
          .scale_row_stride = stride(scales, 1),
          .block = stack.block.value_or(Block{1, 16})};
}

// x is [1, tokens, columns] and w a stack of one. Padding is NaN, so a read past a row's end fails. Items run last to
// first, an order that no thread takes.
Array host_product(const host::InstructionSet& set, const Array& x, const Quantized& w, Index padding) {
  Context ctx{Device::host()};
  const OnDevice input{ctx, x, padding}, out{ctx, nans(Type::f32, {1, x.rows(), w.values.rows()}), 1};
  const WeightsOnDevice stack{ctx, w, padding};
  const host::Product product{set, input, as_matrix(stack), out};
  for (Index item = product.end(); item-- > 0;) product.run(item);
  return out.download();
}

// Widest first.
std::vector<const host::InstructionSet*> sets_to_test() {
  std::vector<const host::InstructionSet*> sets;
  for (Isa isa = host_isa(); isa > Isa::none; isa = Isa(int(isa) - 1))
    if (const auto* set = host::instruction_set(isa)) sets.push_back(set);
  if (sets.empty()) SKIP("no vector kernels for this processor");
  return sets;
}

// The weights themselves, [columns, rows], as found by `tokens` rows of the identity at a time.
std::vector<double> read_back(const host::InstructionSet& set, const Quantized& w, Index tokens) {
  std::vector<double> values;
  for (Index first = 0; first < w.values.columns(); first += tokens) {
    Array x{Type::f32, {1, tokens, w.values.columns()}};
    for (Index t = 0; t < tokens; ++t) x.at(t, first + t) = 1;
    const Array part = host_product(set, x, w, 0);
    values.insert(values.end(), part.values.begin(), part.values.end());
  }
  return values;
}

}  // namespace

TEST_CASE("each instruction set keeps linear's error bound", "[linear][host]") {
  const Type weight_type = GENERATE(Type::f32, Type::bf16, Type::f16, Type::e4m3, Type::e4m3_fnuz, Type::e2m1x2);
  const Type type = GENERATE(Type::f32, Type::bf16);
  struct Sizes {
    Index tokens, rows, columns, padding;
    Block block;
  };
  // Streams of 1 to 4 tokens, the last with a row too long for one pass; panels with each remainder of tokens, the
  // first in two passes; two tiles; a tail alone.
  const Sizes sizes =
      GENERATE(Sizes{1, 53, 325, 1, {128, 128}}, Sizes{2, 7, 96, 0, {1, 16}}, Sizes{3, 1, 191, 3, {2, 32}},
               Sizes{4, 3, 6209, 0, {2, 64}}, Sizes{5, 13, 577, 1, {3, 16}}, Sizes{6, 29, 64, 0, {5, 32}},
               Sizes{7, 2, 63, 2, {128, 128}}, Sizes{51, 25, 33, 0, {8, 16}}, Sizes{9, 7, 19, 1, {4, 16}});
  const Index columns = weight_type == Type::e2m1x2 ? round_up(sizes.columns, 32) : sizes.columns;
  const Array x = normal(type, {1, sizes.tokens, columns}, Seed{1});
  const Quantized w = weights(weight_type, {1, sizes.rows, columns}, Seed{2}, sizes.block);
  const reference::Bounded expected = reference::linear(x, reference::dequantize(w));
  for (const host::InstructionSet* set : sets_to_test()) {
    CAPTURE(set->in<float>().lanes, weight_type, type, sizes.tokens);
    CHECK(worst_ratio(host_product(*set, x, w, sizes.padding), expected) <= 1);
  }
}

TEST_CASE("each instruction set is right in the tallest bands", "[linear][host]") {
  const Index tokens = GENERATE(1, 5);
  const Array x = normal(Type::bf16, {1, tokens, 2}, Seed{1});
  const Quantized w = weights(Type::bf16, {1, 256 * 192 + 5, 2}, Seed{2});
  const reference::Bounded expected = reference::linear(x, w.values);
  for (const host::InstructionSet* set : sets_to_test()) CHECK(worst_ratio(host_product(*set, x, w, 0), expected) <= 1);
}

TEST_CASE("each instruction set reads every finite weight code exactly", "[linear][host]") {
  const Type type = GENERATE(Type::bf16, Type::f16, Type::e4m3, Type::e4m3_fnuz, Type::e2m1x2);
  // Narrow codes come in every column, and MXFP4's under every scale at which none overflows.
  const bool fp4 = type == Type::e2m1x2, wide = size_of(type) == 2;
  const Index codes = fp4 ? 16 : wide ? 65536 : 256, rows = wide ? 2048 : fp4 ? 253 : 256;
  Quantized w = weights(type, {1, rows, 32}, Seed{1}, {1, 16});
  for (Index i = 0; i < w.values.size(); ++i) {
    const double value = reference::decode(type, (wide ? i : i + i / 32 * (fp4 ? 1 : 225)) % codes);
    w.values.values[i] = std::isfinite(value) ? value : 0;
  }
  for (Index row = 0; fp4 && row < rows; ++row) w.scales.values[row] = std::ldexp(1, int(row) - 127);
  const Array exact = reference::dequantize(w);
  std::vector<double> expected(exact.size());
  for (Index i = 0; i < exact.size(); ++i) expected[i % 32 * rows + i / 32] = float(exact.values[i]);
  for (const host::InstructionSet* set : sets_to_test()) {
    for (const Index tokens : {4, 32}) {  // a stream, and a panel
      CAPTURE(set->in<float>().lanes, type, tokens);
      CHECK((read_back(*set, w, tokens) == expected));
    }
  }
}

TEST_CASE("with each instruction set, an MXFP4 scale of NaN spoils its own row alone", "[linear][host]") {
  const Array x = normal(Type::bf16, {1, GENERATE(1, 5), 64}, Seed{1});
  Quantized w = weights(Type::e2m1x2, {1, 3, 64}, Seed{2});
  w.scales.at(1, 1) = NAN;
  for (const host::InstructionSet* set : sets_to_test()) {
    const Array out = host_product(*set, x, w, 0);
    for (Index i = 0; i < out.size(); ++i) CHECK(std::isnan(out.values[i]) == (i % 3 == 1));
  }
}

TEST_CASE("on the host, all threads give the bits of one, also within a parallel region", "[linear][host]") {
  const Index tokens = GENERATE(1, 50), callers = 3;
  const Array x = normal(Type::bf16, {1, tokens, 288}, Seed{1});
  const Quantized w = weights(Type::e4m3, {1, 200, 288}, Seed{2});
  sets_to_test();
  Context owner{Device::host()};
  const OnDevice input{owner, x}, out{owner, nans(Type::f32, {callers + 1, tokens, 200})};
  const WeightsOnDevice stack{owner, w};
  const auto call = [&](Index caller) {
    Context ctx{Device::host(), {.kernels = Kernels::portable}};
    batched_linear(ctx, input, stack, out.slice(0, caller, 1));
  };
  call(callers);
#pragma omp parallel for num_threads(callers)
  for (Index caller = 0; caller < callers; ++caller) call(caller);

  const Array all = out.download(), expected = host_product(*sets_to_test().front(), x, w, 0);
  for (Index caller = 0; caller <= callers; ++caller) CHECK((all[caller].values == expected.values));
}

}  // namespace ferry::test
