#include "lib/model/step/resident_step.hpp"

#include <utility>

namespace ferry {

void ResidentStep::enter(Index layer, Index) { prefix_ = layer < 0 ? "" : fmt::format("layer {}: ", layer); }

View ResidentStep::inner(const Shape& shape) {
  View& array = inners_[{shape.begin(), shape.end()}];
  return array ? array : array = plan_.take(Type::bf16, shape);
}

void ResidentStep::product(const char* name, const Input& x, const Weights& weights, const View& out, Room room) {
  plan_.product(prefix_ + name, {x.x, weights, {}, out, x.norm.gain, x.norm.eps, {}, {}, {}, {}, {}, room});
}

void ResidentStep::product_from_the_end(const char* name, const Input& x, const Weights& weights, const View& out,
                                        Index urgent) {
  const Index rest = out.extent(1) - urgent,
              block = weights.values.type() == Type::e4m3 ? weights.block.value_or(Block{128, 128}).rows : 1;
  if (rest <= 0 || (urgent > 0 && rest % block != 0)) return product(name, x, weights, out);
  const auto part = [=, this](Index first, Index rows) {
    const ConstView scales =
        weights.scales ? weights.scales.slice(0, first / block, ceil_div(rows, block)) : ConstView{};
    product(name, x, {weights.values.slice(0, first, rows), scales, weights.block}, out.slice(1, first, rows));
  };
  if (urgent > 0) part(rest, urgent);
  deferred_.emplace_back([=] { part(0, rest); });
}

void ResidentStep::add_deferred() {
  for (const auto& add : std::exchange(deferred_, {})) add();
}

void ResidentStep::add_bias(const View& x, const ConstView& bias) { plan_.add_bias(x, bias); }

void ResidentStep::attend(const Attention& attention, const std::optional<Indexer>& indexer, const View& selection,
                          const View& out, const std::function<void()>& absorb) {
  plan_.attend(prefix_, attention, indexer, chunk_.batch, selection, out, [&] { add_deferred(), absorb(); });
}

void ResidentStep::attend(const GroupedHeads& attention, const View& out) {
  plan_.attend(prefix_, attention, chunk_.batch_for(attention.window), out);
}

void ResidentStep::attend(const PooledHeads& attention, const View& out) {
  plan_.attend(prefix_, attention, chunk_.batch, out, [&] { add_deferred(); });
}

void ResidentStep::join_streams(const HyperConnection& connection) {
  plan_.join_streams(
      prefix_, {for_streams_.y, for_streams_.start, rows(stream_.streams), rows(stream_.mix), connection, residual_});
}

void ResidentStep::route(const RouteCall& call) { plan_.route(prefix_ + "route", call); }

void ResidentStep::end_block(const char* name, resident::ProductArguments product) {
  plan_.weigh_streams();
  if (stream_.streams) {
    product.out = rows(stream_.delta);
  } else {
    product.addend = product.out = residual_;
  }
  if (group_) product.sharing = resident::Sharing::sum;
  plan_.product(prefix_ + name, product);
  has_ended_ = true;
}

void ResidentStep::all_reduce() {
  if (!std::exchange(has_ended_, false)) fail("a rank has no part of a block");
}

void ResidentStep::project(const Input& x, const Weights& head, const View& logits) {
  const HeadShare share{head, group_};
  if (share.count == logits.extent(1)) return product("head", x, head, logits);
  plan_.product("head", {.x = x.x,
                         .weights = {head.values.slice(0, share.first, share.count)},
                         .out = logits,
                         .gain = x.norm.gain,
                         .eps = x.norm.eps,
                         .sharing = resident::Sharing::gather});
}

void ResidentStep::add_product(const char* name, const View& x, const Weights& weights, const ConstView& bias) {
  end_block(name, {.x = x, .weights = weights, .bias = bias});
}

void ResidentStep::gate_and_up(const char* name, const Input& x, const Weights& gate, const Weights& up, const Glu& glu,
                               const View& out, const Choices& chosen) {
  plan_.product(prefix_ + name, {.x = x.x,
                                 .weights = gate,
                                 .up = up,
                                 .out = out,
                                 .gain = x.norm.gain,
                                 .eps = x.norm.eps,
                                 .ids = chosen.experts,
                                 .factors = chosen.weights,
                                 .limit = glu.limit});
}

// Experts that follow must still find the residual stream as it was.
void ResidentStep::add_mlp(const Input& x, const Mlp& mlp, const Glu& glu, bool experts_follow) {
  if (!glu.has_only_limit()) fail("an MLP with a slope or an offset has no resident stage");
  const View gated = inner({chunk_.tokens, mlp.gate.values.extent(0)});
  gate_and_up("gate and up", x, mlp.gate, mlp.up, glu, gated);
  has_shared_ = experts_follow;
  experts_follow ? product("down", {gated}, mlp.down, shared_) : add_product("down", gated, mlp.down);
}

void ResidentStep::add_experts(const Input& x, std::span<const ExpertStack> stacks, const Choices& chosen) {
  if (stacks.empty() || !stacks[0].has_all) fail("the ranks have whole experts, as their inner width does not divide");
  const BiasedExperts& stack = stacks[0].weights;
  if (!stack.is_plain()) fail("experts with biases, a slope or an offset have no resident stage");
  const View gated = inner({chunk_.tokens, chosen.experts.extent(1), stack.gate.values.extent(1)});
  gate_and_up("experts' gate and up", x, stack.gate, stack.up, stack.glu, gated, chosen);
  end_block("experts' down", {.x = gated,
                              .weights = stack.down,
                              .ids = chosen.experts,
                              .part = std::exchange(has_shared_, false) ? shared_ : View{}});
}

}  // namespace ferry
