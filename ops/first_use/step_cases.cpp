// Norms, sampling, and the resident step.
#include <ferry/norm.hpp>

#include <utility>

#include "ops/first_use/cases.hpp"
#include "ops/first_use/trial.hpp"
#include "ops/norm/kernels.hpp"
#include "ops/resident/program.hpp"

namespace ferry {
namespace {

// A residual starts with every bit set, which would be NaN. So it is set again, from a table of one row.
void try_norms(Context& ctx, Index hidden) {
  Trial trial{ctx};
  const auto row = [&] { return trial.random(Type::bf16, {1, hidden}); };
  const View table = row(), addend = row(), residual = row(), out = row(), second = row(), gain = row()[0];
  const View y = trial.random(Type::bf16, {1, 10, hidden}), weights = trial.random(Type::f32, {1, 10});
  const View ids = trial.integers({1}, {0});
  trial.compare(fmt::format("rows of {}", hidden), {residual, out, second}, [&] {
    Call call{ctx, "rms_norm"};
    run_norm(call, {.x = table, .ids = ids, .residual = residual});
    run_norm(call, {y, weights, addend, {}, residual, gain, 1e-6f, out, gain, second});
    add_rms_norm(ctx, out, residual, gain, 1e-6f, out);
  });
}

// So few are kept that no last bit decides among them.
void try_sample(Context& ctx) {
  Trial trial{ctx};
  const View logits = trial.random(Type::f32, {2, 3000}, -9, 9), ids = trial.unwritten(Type::i32, {2});
  const View counters = trial.integers({4}, {1, 0, 2, 0});
  trial.compare("top-k and top-p", {ids}, [&] {
    sample(ctx, logits, {.temperature = 1, .top_k = 9, .top_p = 0.5f}, {counters.data(), Type::i64, {2}}, ids);
  });
}

void try_advance(Context& ctx) {
  Trial trial{ctx};
  const View state = trial.unwritten(Type::i32, {5, 2});
  const std::vector<std::int32_t> start{1, 0, 2, 0, 7, 8, 0, 0, 3, 4};
  const View ids = trial.integers({2}, {5, 6});
  const auto row = [&](Index r) { return static_cast<std::int32_t*>(state[r].data()); };
  trial.compare("2 rows", {state}, [&] {
    ctx.upload({start.data(), state.extents()}, state);
    advance(ctx, {2, static_cast<const std::int32_t*>(ids.data()), row(2), row(3), row(4),
                  static_cast<std::int64_t*>(state.data())});
  });
}

// The product, which only this kernel has, in each format and across flags.
void try_resident(Context& ctx) {
  constexpr Index kWidth = 256;
  Trial trial{ctx};
  const auto matrix = [&](Type type) {
    return trial.weights({.type = type, .block = type == Type::e4m3 ? Block{128, 128} : Block{1, 32}},
                         {kWidth, kWidth});
  };
  const auto rows = [&] { return trial.random(Type::bf16, {2, kWidth}); };
  const View x = rows(), gain = rows()[0], normed = rows(), inner = rows(), out = rows();
  for (const auto& [gated, last] : {std::pair{Type::e2m1x2, Type::e4m3}, {Type::e4m3, Type::bf16}}) {
    const Mlp weights{matrix(gated), matrix(gated), matrix(last)};
    bool is_second = false;
    trial.compare(fmt::format("an MLP of {} and {}", name_of(gated), name_of(last)), {out}, [&] {
      if (!std::exchange(is_second, true)) return rms_norm(ctx, x, gain, 1e-6f, normed), mlp(ctx, normed, weights, out);
      resident::Program{ctx,
                        [&](resident::Plan& plan) {
                          const auto first =
                              plan.product("gate", {x, weights.gate, weights.up, inner, gain, 1e-6f}, {});
                          plan.product("down", {inner, weights.down, {}, out}, first);
                        }}
          .run(1);
    });
  }
}

}  // namespace

FirstUse first_use(const NormCall&) {
  return {"bf16 rows", [](Context& ctx) { try_norms(ctx, 200), try_norms(ctx, 8200); }};
}
FirstUse first_use(const SampleCall&) { return {"any filters", try_sample}; }
FirstUse first_use(const AdvanceCall&) { return {"any rows", try_advance}; }
FirstUse first_use(const ResidentCall&) { return {"products", try_resident}; }

}  // namespace ferry
