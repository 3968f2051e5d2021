#include "lib/model/pass.hpp"

#include <ferry/attention.hpp>
#include <ferry/linear.hpp>
#include <ferry/norm.hpp>

#include "ops/moe/kernels.hpp"

namespace ferry {

Model::Pass::Pass(const Model& model, Context& ctx, const Chunk& chunk)
    : model_(model), c_(model.config_), first_(ctx), given_(chunk), chunk_(chunk) {
  residual = rows(arrays().residual), normed = rows(arrays().normed);
}

void Model::Pass::start() {
  const LayerWeights& first = model_.layer(0);
  go_to(first.site, {&Activations::residual});
  rms_norm(ctx(), residual, first.attention_gain, c_.norm_eps, normed);
}

Model::Layer Model::Pass::start_mtp() {
  const MtpWeights& w = model_.mtp();
  eh_proj(ctx(), rows(arrays().joined), w.projection, w.layer.attention_gain, c_.norm_eps, residual, normed);
  return layer(model_.weights_.layers.size());
}

// The keys' up-projection goes on the queries and the values' on the result, so the cache is never expanded.
void Model::Pass::fill_caches(const Layer& layer) const {
  if (!layer.has_heads()) return;
  const AttentionWeights& w = layer.weights.attention;
  const auto project = [&](const View& x, const std::vector<Weights>& matrices, const View& outputs) {
    Layer::for_each_matrix(matrices, outputs,
                           [&](const Weights& matrix, const View& out) { linear(ctx(), x, matrix, out); });
  };
  project(normed, w.from_input, layer.from_input);
  if (layer.grouped) return attend_grouped(ctx(), *layer.grouped, chunk_.batch, layer.values);
  if (c_.query_rank > 0) rms_norm(ctx(), layer.query_latent, w.query_gain, model_.latent_norm_eps_, layer.query_latent);
  project(layer.query_latent, w.from_query_latent, layer.from_query_latent);
  batched_linear(ctx(), layer.plain_queries.transpose(0, 1), w.key_up, layer.absorbed.transpose(0, 1));
  if (layer.indexer && layer.selection)
    linear(ctx(), normed, layer.weights.indexer.head_weights, layer.indexer_weights);
  ferry::attend(ctx(), layer.attention, layer.indexer, chunk_.batch, layer.selection, layer.attended);
  if (const Attention& a = layer.attention; layer.indexer && layer.selection && steer(layer, {.keys = layer.selection}))
    mla_sparse(ctx(), a.q, a.cache, layer.selection, a.scale, layer.attended);
}

void Model::Pass::attend(const Layer& layer) const {
  const AttentionWeights& w = layer.weights.attention;
  fill_caches(layer);
  if (w.value_up.values)
    batched_linear(ctx(), layer.attended.transpose(0, 1), w.value_up, layer.values.transpose(0, 1));
  if (layer.has_heads()) linear(ctx(), layer.joined_values(), w.out, part());
  join(layer.has_heads());
  add_rms_norm(ctx(), delta(), residual, layer.weights.mlp_gain, c_.norm_eps, normed);
}

void Model::Pass::join(bool written) const {
  if (!model_.spread_.group()) return;
  if (!written)  // a sum of no terms
    weighted_sum(ctx(), {nullptr, Type::f32, {chunk_.tokens, 0, c_.hidden}}, {nullptr, Type::f32, {chunk_.tokens, 0}},
                 {}, part());
  model_.spread_.sum(part());
  // Unlike `convert`, this has a tuned kernel, which is queued.
  weighted_sum(ctx(), part().reshape({chunk_.tokens, 1, c_.hidden}), rows(arrays().ones), {}, delta());
}

// The outputs of experts outside the stack are zeros.
void Model::Pass::apply_stack(const Layer& layer, Index site, const Experts& stack, Index first_expert) const {
  Context& ctx = site == site_ ? this->ctx() : model_.spread_.context(site);
  const Activations& a = model_.activations(site);
  const View all = layer.choices(site == site_ ? layer.chosen.experts : a.expert_ids, c_.experts_a_token);
  const View ids = first_expert > 0 ? layer.choices(a.stack_ids, c_.experts_a_token) : all;
  if (first_expert > 0) shift_ids(ctx, all, first_expert, ids);
  experts(ctx, rows(a.normed), ids, stack, layer.choices(a.expert_outputs, c_.experts_a_token));
}

// Adds to `part`, if that is `written`, and says whether it now is. Queued kernels of this site run while the last
// site works.
bool Model::Pass::add_split_experts(const Layer& layer, bool written) const {
  const LayerWeights& w = layer.weights;
  const Spread& spread = model_.spread_;
  const Index last = spread.sites() - 1, each = c_.experts_a_token;
  const Activations &here = arrays(), &there = model_.activations(last);
  const View ids = layer.choices(layer.chosen.experts, each), weights = layer.choices(layer.chosen.weights, each);
  const auto add = [&](Context& ctx, const Activations& a, const View& factors, const View& sum) {
    weighted_sum(ctx, layer.choices(a.expert_outputs, each), factors, std::exchange(written, true) ? sum : View{}, sum);
  };
  linear(ctx(), normed, w.router, rows(here.router_logits));
  route(ctx(), rows(here.router_logits), layer.routing, ids, weights);
  steer(layer, {.experts = ids, .weights = weights});
  const bool spills{w.spilled_experts.gate.values};
  if (spills) {
    spread.copy(site_, normed, last, rows(there.normed));
    if (written) spread.copy(site_, delta(), last, rows(there.delta));
    spread.copy(site_, ids, last, layer.choices(there.expert_ids, each));
    spread.copy(site_, weights, last, layer.choices(there.expert_weights, each));
  }
  if (w.own_experts.count > 0) apply_stack(layer, site_, w.experts, w.own_experts.first);
  if (spills) {
    apply_stack(layer, last, w.spilled_experts, w.own_experts.count);
    add(spread.context(last), there, layer.choices(there.expert_weights, each), rows(there.delta));
    spread.copy(last, rows(there.delta), site_, delta());
  }
  if (w.own_experts.count > 0) add(ctx(), here, weights, part());
  return written;
}

void Model::Pass::feed_forward(const Layer& layer, const LayerWeights* next, const ConstView& final_gain,
                               const std::function<void(Context&, const ConstView&)>& on_routing) {
  const LayerWeights& w = layer.weights;
  const Index each = c_.experts_a_token + w.shared_in_stack, next_site = next ? next->site : 0;
  const View ids = layer.choices(layer.chosen.experts, each), weights = layer.choices(layer.chosen.weights, each);
  const View outputs = layer.choices(arrays().expert_outputs, each), addend = w.mlp.gate.values ? part() : View{};
  const ConstView gain = next ? next->attention_gain : final_gain;
  const bool twice = !next && model_.weights_.mtp;
  const bool split = layer.has_experts() && (model_.spread_.group() || w.spilled_experts.gate.values);
  const bool stacked = layer.has_experts() && !split;

  if (addend) mlp(ctx(), normed, w.mlp, addend);
  if (stacked) moe(ctx(), normed, w.router, layer.routing, w.experts, ids, weights, outputs);
  if (stacked && steer(layer, {.experts = ids, .weights = weights})) experts(ctx(), normed, ids, w.experts, outputs);
  join(split ? add_split_experts(layer, bool{addend}) : bool{addend});
  if (layer.has_experts() && on_routing) on_routing(ctx(), ids);
  if (stacked && !twice && next_site == site_)
    return sum_rms_norm(ctx(), outputs, weights, addend, residual, gain, c_.norm_eps, normed);

  if (stacked) weighted_sum(ctx(), outputs, weights, addend, delta());
  if (next && chunk_.selects && !next->indexer.key_gain) {
    go_to(next_site, {&Activations::residual, &Activations::delta, &Activations::selection});
  } else {
    go_to(next_site, {&Activations::residual, &Activations::delta});
  }
  if (!twice) return add_rms_norm(ctx(), delta(), residual, gain, c_.norm_eps, normed);
  add_rms_norm_twice(ctx(), delta(), residual, gain, model_.mtp().state_gain, c_.norm_eps, normed,
                     model_.mtp_states(chunk_.tokens));
}

void Model::Pass::go_to(Index site, std::initializer_list<View Activations::*> carried) {
  if (site == site_) return;
  const Activations& there = model_.activations(site);
  for (const auto array : carried) model_.spread_.copy(site_, rows(arrays().*array), site, rows(there.*array));
  site_ = site, chunk_ = given_;
  residual = rows(there.residual), normed = rows(there.normed);
  Index used = 0;
  for (ConstView* list : {&chunk_.batch.page_table, &chunk_.batch.lengths, &chunk_.batch.starts}) {
    if (site == 0 || !*list) continue;
    const View copy = there.description.slice(0, std::exchange(used, used + list->size()), list->size());
    model_.spread_.copy(0, *list, site, copy);
    *list = copy.reshape(list->extents());
  }
}

}  // namespace ferry
