#include <ferry/gemm.hpp>

#include "offload/text.hpp"
#include "ops/common/trial.hpp"
#include "ops/gemm/kernels.hpp"

namespace ferry {

// Only NVIDIA's GPUs, which are not checked, have tuned kernels for other types and layouts.
FirstUse first_use(const GemmCall& call) {
  return {fmt::format("bf16 into {}", name_of(call.c.type())), [&](Context& ctx) {
            for (const auto [m, k] : Trial::kProductSizes) {
              Trial trial{ctx};
              const View a = trial.random(Type::bf16, {m, k}), b = trial.random(Type::bf16, {Trial::kProductRows, k});
              const View c = trial.random(call.c.type(), {m, Trial::kProductRows});
              trial.compare(fmt::format("{} x {} inputs", m, k), {c},
                            [&] { gemm(ctx, 1, a, b.transpose(0, 1), 0, c); });
            }
          }};
}

}  // namespace ferry
