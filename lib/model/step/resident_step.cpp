#include "lib/model/step/resident_step.hpp"

#include <utility>

namespace ferry {

void ResidentStep::enter(Index layer, Index) { prefix_ = layer < 0 ? "" : fmt::format("layer {}: ", layer); }

View ResidentStep::inner(const Shape& shape) {
  View& array = inners_[{shape.begin(), shape.end()}];
  return array ? array : array = plan_.take(Type::bf16, shape);
}

void ResidentStep::product(const char* name, const Input& x, const Weights& weights, const View& out, bool small) {
  plan_.product(prefix_ + name, {x.x, weights, {}, out, x.norm.gain, x.norm.eps, {}, {}, {}, small});
}

void ResidentStep::add_bias(const View&, const ConstView&) { fail("a bias has no resident stage"); }

void ResidentStep::attend(const Attention& attention, const std::optional<Indexer>& indexer, const View& selection,
                          const View& out, const std::function<void()>& absorb) {
  plan_.attend(prefix_, attention, indexer, chunk_.batch, selection, out, absorb);
}

void ResidentStep::attend(const GroupedHeads&, const View&) { fail("grouped-query attention has no resident stage"); }

void ResidentStep::route(const View& logits, const Routing& routing, const Choices& chosen) {
  plan_.route(prefix_ + "route", {logits, routing, chosen.experts, chosen.weights});
}

void ResidentStep::add_product(const char* name, const View& x, const Weights& weights, const ConstView& bias) {
  if (bias) add_bias(residual_, bias);
  plan_.product(prefix_ + name, {.x = x, .weights = weights, .out = residual_, .addends = {residual_}});
}

// Experts that follow must still find the residual stream as it was.
void ResidentStep::add_mlp(const Input& x, const Mlp& mlp, bool experts_follow) {
  const View gated = inner({chunk_.tokens, mlp.gate.values.extent(0)});
  plan_.product(prefix_ + "gate and up", {x.x, mlp.gate, mlp.up, gated, x.norm.gain, x.norm.eps});
  experts_follow ? product("down", {gated}, mlp.down, addend_ = delta_) : add_product("down", gated, mlp.down);
}

void ResidentStep::add_experts(const Input& x, std::span<const ExpertStack> stacks, const Choices& chosen) {
  const BiasedExperts& stack = stacks[0].weights;
  if (!stack.is_plain()) fail("experts with biases or limits have no resident stage");
  const View gated = inner({chunk_.tokens, chosen.experts.extent(1), stack.gate.values.extent(1)});
  plan_.product(prefix_ + "experts' gate and up",
                {x.x, stack.gate, stack.up, gated, x.norm.gain, x.norm.eps, chosen.experts, chosen.weights});
  plan_.product(prefix_ + "experts' down", {.x = gated,
                                            .weights = stack.down,
                                            .out = residual_,
                                            .ids = chosen.experts,
                                            .addends = {std::exchange(addend_, {}), residual_}});
}

}  // namespace ferry
