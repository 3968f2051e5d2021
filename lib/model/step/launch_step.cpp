#include "lib/model/step/launch_step.hpp"

#include <ferry/elementwise.hpp>
#include <ferry/linear.hpp>
#include <ferry/norm.hpp>

#include <algorithm>
#include <utility>

#include "offload/queueing.hpp"
#include "ops/attention/attend.hpp"

namespace ferry {

void LaunchStep::enter(Index layer, Index site) {
  layer_ = layer;
  if (site == site_) return;
  sum_experts(), update_streams();
  const Stream& there = streams_[site];
  const auto carried = there.streams ? &Stream::streams : &Stream::residual;
  spread_.copy(site_, rows(stream().*carried), site, rows(there.*carried));
  if (written_) spread_.copy(site_, delta(), site, rows(there.delta));
  site_ = site, chunk_.batch = given_.batch, chunk_.window_table = given_.window_table, chunk_.ids = given_.ids;
  Index used = 0;
  for (ConstView* list :
       {&chunk_.batch.page_table, &chunk_.batch.lengths, &chunk_.batch.starts, &chunk_.window_table, &chunk_.ids}) {
    if (site == 0 || !*list) continue;
    const View copy = there.description.slice(0, std::exchange(used, used + list->size()), list->size());
    spread_.copy(0, *list, site, copy);
    *list = copy.reshape(list->extents());
  }
}

void LaunchStep::sum_experts() {
  if (!outputs_) return;
  weighted_sum(ctx(), std::exchange(outputs_, {}), factors_, std::exchange(written_, true) ? part() : View{}, part());
}

Input LaunchStep::read(const Norm& norm) {
  const View residual = rows(stream().residual), out = rows(stream().normed);
  const View addend = std::exchange(written_, false) ? delta() : View{};
  if (outputs_) {
    sum_rms_norm(ctx(), std::exchange(outputs_, {}), factors_, addend, residual, norm.gain, norm.eps, out);
  } else if (addend) {
    add_rms_norm(ctx(), addend, residual, norm.gain, norm.eps, out);
  } else if (fuses()) {
    return {residual, norm};
  } else {
    rms_norm(ctx(), residual, norm.gain, norm.eps, out);
  }
  return {out};
}

ConstView LaunchStep::written_out(const Input& x) {
  if (!x.norm.gain) return x.x;
  rms_norm(ctx(), x.x, x.norm.gain, x.norm.eps, rows(stream().normed));
  return rows(stream().normed);
}

Input LaunchStep::read_twice(const Norm& norm, const ConstView& second_gain, const View& second_out) {
  const View out = rows(stream().normed);
  sum_experts();
  if (!written_) clear(delta());
  add_rms_norm_twice(ctx(), delta(), rows(stream().residual), norm.gain, second_gain, norm.eps, out, second_out);
  written_ = false;
  return {out};
}

void LaunchStep::start_streams() { for_streams_ = {rows(stream().residual), true}; }

void LaunchStep::add_to_streams() {
  if (!fuses()) sum_experts();
  for_streams_ = {delta(), false, std::exchange(outputs_, {}), factors_, std::exchange(written_, false)};
}

void LaunchStep::update_streams(const std::optional<HyperConnection>& connection) {
  const auto [y, start, terms, factors, has_addend] = std::exchange(for_streams_, {});
  if (y || connection)
    run_streams(ctx(), {y, start, rows(stream().streams), rows(stream().mix), connection, rows(stream().residual),
                        terms, factors, has_addend});
}

Input LaunchStep::normed(const View& x, const Norm& norm) {
  if (fuses()) return {x, norm};
  rms_norm(ctx(), x, norm.gain, norm.eps, x);
  return {x};
}

void LaunchStep::product(const char*, const Input& x, const Weights& weights, const View& out, Room) {
  if (out.rank() == 3) return batched_linear(ctx(), x.x.transpose(0, 1), weights, out.transpose(0, 1));
  run_linear(ctx(), x.x, weights, out, {x.norm.gain, x.norm.eps});
}

void LaunchStep::add_bias(const View& x, const ConstView& bias) {
  bias_activate(ctx(), x, bias, Activation::identity, x);
}

void LaunchStep::attend(const Attention& a, const std::optional<Indexer>& indexer, const View& selection,
                        const View& out, const std::function<void()>& absorb) {
  if (!out) return write_keys(ctx(), a, indexer, chunk_.batch);
  if (selection && selection_ && !indexer && selection_site_ != site_)
    spread_.copy(selection_site_, selection_, site_, selection);
  selection_ = selection, selection_site_ = site_;
  absorb();
  ferry::attend(ctx(), a, indexer, chunk_.batch, selection, out);
  if (indexer && selection && steer && steer(layer_, {.keys = selection}))
    mla_sparse(ctx(), a.q, a.cache, selection, a.scale, out);
}

void LaunchStep::attend(const GroupedHeads& attention, const View& out) {
  internal::attend_grouped(ctx(), attention, chunk_.batch_for(attention.window), out);
}

void LaunchStep::attend(const PooledHeads& attention, const View& out) {
  attend_pooled(ctx(), attention, chunk_.batch, out);
}

void LaunchStep::route(const RouteCall& call) {
  run_route(ctx(), call);
  const Choices chosen{.experts = call.ids, .weights = call.weights};
  if (steer) steer(layer_, chosen);
  if (on_routing) on_routing(layer_, ctx(), chosen.experts);
}

void LaunchStep::add_product(const char* name, const View& x, const Weights& weights, const ConstView& bias) {
  if (adds_in_place() && !bias) return run_linear(ctx(), x, weights, rows(stream().residual), {.adds = true});
  product(name, {x}, weights, part());
  if (bias) add_bias(part(), bias);
  written_ = true;
}

void LaunchStep::add_mlp(const Input& x, const Mlp& weights, const Glu& glu, bool experts_follow) {
  written_ = experts_follow || !adds_in_place();
  run_mlp(ctx(), x.x, weights, glu, written_ ? part() : rows(stream().residual), {x.norm.gain, x.norm.eps, !written_});
}

// The outputs of experts outside the stack are zeros.
View LaunchStep::run_stack(const ExpertStack& stack, const ConstView& x, const View& ids) const {
  Context& ctx = spread_.context(stack.site);
  const View own = stack.first > 0 ? choices(stack.own_ids, ids.extent(1)) : ids;
  const View outputs = choices(stack.outputs, ids.extent(1));
  if (stack.first > 0) shift_ids(ctx, {ids, stack.first, own});
  run_experts(ctx, x, own, stack.weights, outputs);
  return outputs;
}

// This site's last stack runs while the other site works.
void LaunchStep::add_experts(const Input& input, std::span<const ExpertStack> stacks, const Choices& chosen) {
  const ConstView x = written_out(input);
  const std::span<const ExpertStack> near = stacks.first(std::ranges::count(stacks, site_, &ExpertStack::site));
  const std::span<const ExpertStack> far = stacks.subspan(near.size());
  const auto run_near = [&](const ExpertStack& stack) {
    outputs_ = run_stack(stack, x, chosen.experts), factors_ = chosen.weights;
  };
  for (std::size_t i = 0; i + 1 < near.size(); ++i) run_near(near[i]), sum_experts();
  if (far.empty()) return near.empty() ? void() : run_near(near.back());

  const Index site = far[0].site, each = chosen.experts.extent(1);
  const auto send = [&](const ConstView& from, const View& to) { return spread_.copy(site_, from, site, to), to; };
  const View far_x = send(x, rows(streams_[site].normed)), far_ids = send(chosen.experts, choices(far[0].ids, each));
  const View far_factors = send(chosen.weights, choices(far[0].factors, each)), far_sum = rows(streams_[site].delta);
  if (written_) send(delta(), far_sum);
  if (!near.empty()) run_near(near.back()), start_queued(ctx());
  for (const ExpertStack& stack : far)
    weighted_sum(spread_.context(site), run_stack(stack, far_x, far_ids), far_factors,
                 std::exchange(written_, true) ? far_sum : View{}, far_sum);
  spread_.copy(site, far_sum, site_, delta());
}

// By a sum of no terms.
void LaunchStep::clear(const View& rows) {
  const Index count = rows.extent(0);
  weighted_sum(ctx(), {nullptr, Type::f32, {count, 0, rows.extent(1)}}, {nullptr, Type::f32, {count, 0}}, {}, rows);
}

void LaunchStep::all_reduce() {
  if (!spread_.group()) return;
  const Index tokens = chunk_.tokens, hidden = part().extent(1);
  sum_experts();
  if (!std::exchange(written_, true)) clear(part());
  spread_.sum(part());
  // Unlike `convert`, this has a tuned kernel, which is queued.
  weighted_sum(ctx(), part().reshape({tokens, 1, hidden}), rows(stream().ones), {}, delta());
}

void LaunchStep::project(const Input& x, const Weights& head, const View& logits) {
  const HeadShare share{head, spread_.group()};
  if (share.count == logits.extent(1)) return product("head", x, head, logits);
  const Index first = share.first + share.repeated, count = share.count - share.repeated;
  const View padded{logits.data(), Type::f32, {logits.extent(0), logits.stride(0)}};
  clear(padded);
  if (count > 0) product("head", x, {head.values.slice(0, first, count)}, logits.slice(1, first, count));
  spread_.sum(padded);
}

void LaunchStep::sample(const SampleCall& call) { ferry::sample(ctx(), call); }

}  // namespace ferry
