#include <ferry/elementwise.hpp>
#include <ferry/norm.hpp>

#include "offload/call.hpp"
#include "ops/common/trial.hpp"
#include "ops/norm/kernels.hpp"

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

void try_blocks(Context& ctx, Type type) {
  Trial trial{ctx};
  const Weights table = trial.weights({type}, {3, 512});
  const View ids = trial.integers({3}, {2, -1, 0}), out = trial.unwritten(Type::bf16, {3, 512});
  trial.compare("3 ids", {out}, [&] { embed(ctx, table.values, ids, out); });
}

}  // namespace

FirstUse first_use(const NormCall& call) {
  if (const Type type = call.x.type(); is_gguf(type))
    return {fmt::format("{} rows", name_of(type)), [type](Context& ctx) { try_blocks(ctx, type); }};
  return {"bf16 rows", [](Context& ctx) { try_norms(ctx, 200), try_norms(ctx, 8200); }};
}

}  // namespace ferry
