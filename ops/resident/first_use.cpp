#include <ferry/norm.hpp>

#include <utility>

#include "ops/common/trial.hpp"
#include "ops/resident/program.hpp"

namespace ferry {
namespace {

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
                          plan.product("gate", {x, weights.gate, weights.up, inner, gain, 1e-6f});
                          plan.product("down", {inner, weights.down, {}, out});
                        }}
          .run(1);
    });
  }
}

}  // namespace

FirstUse first_use(const ResidentCall&) { return {"products", try_resident}; }

}  // namespace ferry
