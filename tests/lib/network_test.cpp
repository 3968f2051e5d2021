#include <ferry/network.hpp>

#include <malloc.h>

#include <cmath>
#include <random>

#include "lib/checkpoint/npy.hpp"
#include "support/files.hpp"
#include "support/permuted.hpp"
#include "tests/fuzz/network_properties.hpp"

namespace ferry::test {
namespace {

const std::vector<std::string> kKinds{"mlp",     "mlp-smooth", "cnn", "cnn-1d",  "unet",
                                      "unet-3d", "lstm",       "gru", "encoder", "graph"};

fs::path network_file(const std::string& kind, const std::string& name) { return checkpoint("networks") / kind / name; }

Array stored_array(const std::string& kind, const std::string& name) {
  const NpyArray file{network_file(kind, name + ".npy")};
  return Array::from_bytes(file.type, file.shape, file.bytes);
}

// The worst error over the largest output. `turned` exchanges the arrays' first and last dimensions in memory.
double error_of(Context& ctx, Network& network, const std::string& kind, Type type, bool turned) {
  std::deque<Permuted> held;
  std::vector<ConstView> inputs;
  for (const Port& port : network.inputs()) {
    const Array x = stored_array(kind, port.name);
    inputs.emplace_back(held.emplace_back(ctx, Array{x.type == Type::i64 ? x.type : type, x.shape, x.values}, 0,
                                          turned * (x.shape.rank() - 1)));
  }
  const Array expected = stored_array(kind, "y");
  REQUIRE(network.output_shapes(inputs) == std::vector{expected.shape});
  const Permuted out{ctx, nans(type, expected.shape), 0, turned * (expected.shape.rank() - 1)};
  const auto run = [&] { network.run(inputs, std::vector<View>{out}); };
  if (!turned) ctx.workspace_for(run);  // which then makes the plan
  run();
  reference::Bounded exact;
  exact.values = expected.values;
  exact.bounds.assign(expected.size(),
                      std::abs(std::ranges::max(expected.values, {}, [](double v) { return std::abs(v); })));
  return worst_ratio(out.download(), exact);
}

}  // namespace

TEST_CASE("each kind of network, from both exporters, gives PyTorch's output at other sizes", "[network]") {
  const std::string kind = GENERATE(from_range(kKinds)),
                    form = GENERATE("script", "dynamo", "script-f64", "dynamo-f64");
  if (is_emulated() && form != "dynamo" && form != "script-f64") return;
  CAPTURE(kind, form);
  const bool wide = form.ends_with("f64");
  Context ctx = context();
  Network network{ctx, network_file(kind, form + ".onnx")};
  CHECK(error_of(ctx, network, kind, wide ? Type::f64 : Type::f32, false) <= (wide ? 1e-7 : 1e-5));
  CHECK(network.last_plan().scratch_bytes <= 1.25 * network.last_plan().live_bytes);
  // As a Fortran solver has its arrays.
  CHECK(error_of(ctx, network, kind, Type::f64, true) <= (wide ? 1e-7 : 1e-5));
}

TEST_CASE("plans fuse what they can", "[network]") {
  Context ctx = context();
  if (ctx.device().is_gpu() && ctx.info().wave_width == 1) SKIP("the stand-in device runs no whole MLP");
  const auto steps = [&](const std::string& kind, const char* form, Type type, bool turned) {
    Network network{ctx, network_file(kind, form)};
    error_of(ctx, network, kind, type, turned);
    return network.last_plan().steps;
  };
  for (const char* form : {"script.onnx", "dynamo.onnx"}) {
    CHECK(steps("mlp", form, Type::f32, false) == 1);
    CHECK(steps("mlp", form, Type::f64, true) == 1);
    CHECK(steps("mlp-smooth", form, Type::f64, false) == 1);
    CHECK(steps("encoder", form, Type::f32, false) <= 19);  // two layers of five products, attention and two norms
    CHECK(steps("unet", form, Type::f32, false) <= 25);     // with no padding or concatenation of its own
    CHECK(steps("lstm", form, Type::f32, false) <= 6);
  }
}

TEST_CASE("a network's rows do not depend on the batch, through more sizes than it keeps plans for", "[network]") {
  Context ctx = context();
  Network network{ctx, network_file("mlp", "script-f64.onnx")};
  const Array x = stored_array("mlp", "x"), y = stored_array("mlp", "y");
  for (Index rows = 0; rows < sized(200, 30); rows += 1 + rows / 8) {
    Array in{Type::f64, {rows, x.columns()}};
    reference::Bounded expected;
    for (Index i = 0; i < in.size(); ++i) in.values[i] = x.values[i % x.size()];
    for (Index i = 0; i < rows * y.columns(); ++i)
      expected.values.push_back(y.values[i % y.size()]), expected.bounds.push_back(1e-12);
    const OnDevice out{ctx, nans(Type::f64, {rows, y.columns()})};
    network.run(OnDevice{ctx, in}, out);
    CHECK(worst_ratio(out.download(), expected) <= 1);
  }
}

TEST_CASE("arrays that do not suit a network are refused, in the caller's order", "[network][arguments]") {
  Context ctx = context();
  Network network{ctx, network_file("mlp", "dynamo.onnx")};
  const OnDevice x{ctx, Array{Type::f32, {3, 11}}}, y{ctx, Array{Type::f32, {3, 5}, 7.0}};
  CHECK_THROWS_WITH(network.run(x.transpose(0, 1), y), Says("the input \"x\" has shape [11, 3]; expected [*, 11]"));
  CHECK_THROWS_WITH(network.run(x, y.slice(0, 0, 2)), Says("the output \"y\" has shape [2, 5]; expected [3, 5]"));
  CHECK_THROWS_WITH(network.run(OnDevice{ctx, Array{Type::i32, {3, 11}}}, y), Says("is i32; expected f64, f32"));
  CHECK_THROWS_WITH(network.run(x, x.slice(1, 0, 5)), Says("overlaps"));
  CHECK_THROWS_WITH(network.run({x, x}, {y}), Says("2 inputs were given; expected 1"));
  CHECK_THROWS_WITH(network.run({nullptr, Type::f32, {3, 11}}, y), Says("x is null"));
  network.reverse_shapes_in_errors(true);
  CHECK_THROWS_WITH(network.run(x.slice(1, 0, 4), y), Says("has shape [4, 3]; expected [11, *]"));
  CHECK(y.download().values == std::vector<double>(15, 7));
}

TEST_CASE("an edge out of range is an error, after which the network still works", "[network][edge]") {
  Context ctx = context();
  Network network{ctx, network_file("graph", "dynamo.onnx")};
  const Array x = stored_array("graph", "x");
  const OnDevice nodes{ctx, x}, out{ctx, nans(Type::f32, {x.shape[0], 2})};
  for (const Index row : {0, 1}) {
    Array edges = stored_array("graph", "edges");
    edges.at(row, 3) = row == 0 ? double(x.shape[0]) : -0x1p40;
    CHECK_THROWS_WITH(network.run({nodes, OnDevice{ctx, edges}}, {out}), Says("out of range"));
  }
  CHECK(error_of(ctx, network, "graph", Type::f32, false) <= 1e-5);
}

TEST_CASE("a million calls grow no memory", "[network][long]") {
  Context ctx = context();
  Network network{ctx, network_file("mlp", "dynamo.onnx")};
  const OnDevice x{ctx, normal(Type::f32, {4, 11}, Seed{1})}, y{ctx, nans(Type::f32, {4, 5})};
  const auto held_after = [&](int calls) {
    for (int i = 0; i < calls; ++i) network.run(x, y);
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const std::size_t before = held_after(1000), after = held_after(1'000'000);
  CHECK(after <= before);
}

TEST_CASE("a model with random damage runs or is refused", "[network][files]") {
  std::mt19937_64 random{1};
  Context ctx = context();
  int ran = 0, trials = 0;
  for (const char* kind : {"mlp", "cnn-1d", "gru", "encoder", "graph"}) {
    const std::string sound = read_file(network_file(kind, "script.onnx"));
    REQUIRE(network_is_sound(ctx, sound));
    for (int i = 0; i < 100; ++i, ++trials) {
      std::string bytes = sound;
      i % 10 ? void(bytes[random() % bytes.size()] ^= char(1 << random() % 8)) : bytes.resize(random() % bytes.size());
      ran += network_is_sound(ctx, bytes);
    }
  }
  CHECK((ran > 0 && ran < trials));
}

}  // namespace ferry::test
