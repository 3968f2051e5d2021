#include <ferry/linear.hpp>

#include "offload/text.hpp"
#include "ops/common/trial.hpp"
#include "ops/linear/kernels.hpp"

namespace ferry {
namespace {

void try_linear(Context& ctx, const LinearCall& like, Index each, Index rows, Index columns) {
  const Index batch = like.x.extent(0) > 1 ? 2 : 1, tokens = like.groups ? 2 * each - 1 : each;
  Trial trial{ctx};
  const View x = trial.random(like.x.type(), {batch, tokens, columns});
  const View groups = trial.choices({tokens});
  const Weights weights = trial.weights(like.weights, {like.groups ? 2 : batch, rows, columns});
  const View out = trial.random(like.out.type(), {batch, tokens, rows});
  trial.compare(fmt::format("{} x {} inputs", tokens, columns), {out}, [&] {
    if (like.groups) {
      grouped_linear(ctx, x[0], groups, weights, out[0]);
    } else {
      batched_linear(ctx, x, weights, out);
    }
  });
}

}  // namespace

FirstUse first_use(const LinearCall& call) {
  return {fmt::format("{} x, {} weights and {} out{}", name_of(call.x.type()), name_of(call.weights.type),
                      name_of(call.out.type()), call.x.extent(0) > 1 ? " in batches" : ""),
          [&](Context& ctx) {
            if (is_gguf(call.weights.type)) {
              for (const Index columns : {768, 16640}) try_linear(ctx, call, 2, 19, columns);
              if (ctx.device().is_vulkan()) try_linear(ctx, call, 37, Trial::kProductRows, 768);
              return;
            }
            for (const auto [tokens, columns] : Trial::kProductSizes)
              try_linear(ctx, call, tokens, Trial::kProductRows, columns);
            // One token on a large matrix has a kernel of its own.
            if (call.weights.type == Type::bf16 && !call.groups && call.x.extent(0) == 1)
              try_linear(ctx, call, 1, 8 * ctx.info().compute_units + 1, 2056);
          }};
}

}  // namespace ferry
