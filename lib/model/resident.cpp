// The forward pass as the stages of a resident step.
#include <ferry/norm.hpp>

#include "lib/model/layer.hpp"
#include "ops/resident/plan.hpp"

namespace ferry {

using resident::Stages;
using resident::operator+;

class Model::ResidentPass {
 public:
  ResidentPass(const Model& model, resident::Plan& plan, const Chunk& chunk)
      : model_(model),
        c_(model.config_),
        plan_(plan),
        chunk_(chunk),
        residual_(model.activations().residual.slice(0, 0, chunk.tokens)),
        logits_(plan.take(Type::f32, {chunk.tokens, c_.experts})),
        inner_(plan.take(Type::bf16, {chunk.tokens * greater(c_.dense_inner, c_.shared_experts * c_.expert_inner)})),
        routed_inner_(plan.take(Type::bf16, {chunk.tokens, c_.experts_a_token, c_.expert_inner})) {}

  Stages run(const Choice& choice) {
    Stages last;
    for (std::size_t l = 0; l < model_.weights_.layers.size(); ++l) {
      const Layer layer{model_, l, chunk_};
      prefix_ = fmt::format("layer {}: ", l);
      last = attend(layer, last);
      last = layer.has_experts() ? add_experts(layer, last) : apply_mlp(layer, layer.weights.mlp, residual_, last);
    }
    prefix_.clear();
    last = normed_product("head", model_.weights_.final_gain, {.weights = model_.head(), .out = choice.logits}, last);
    return plan_.sample(choice.draw(), last);
  }

 private:
  static Weights one_of(const Weights& stack, Index index) {
    return {stack.values[index], stack.scales ? stack.scales[index] : ConstView{}, stack.block};
  }

  Stages product(const char* name, const resident::ProductArguments& arguments, const Stages& needs) {
    return plan_.product(prefix_ + name, arguments, needs);
  }
  // Of the residual stream's norm.
  Stages normed_product(const char* name, const ConstView& gain, resident::ProductArguments arguments,
                        const Stages& needs) {
    arguments.x = residual_, arguments.gain = gain, arguments.eps = c_.norm_eps;
    return product(name, arguments, needs);
  }

  Stages attend(const Layer& layer, const Stages& before) {
    const AttentionWeights& w = layer.weights.attention;
    const ConstView gain = layer.weights.attention_gain;
    resident::Plan::Sources sources;
    Layer::for_each_matrix(w.from_input, layer.from_input, [&](const Weights& matrix, const View& out) {
      sources.keys = sources.keys + normed_product("q_a and kv_a", gain, {.weights = matrix, .out = out}, before);
    });
    if (layer.indexer && layer.selection)
      sources.indexer_weights = normed_product(
          "weights_proj", gain,
          {.weights = layer.weights.indexer.head_weights, .out = layer.indexer_weights, .aside = true}, before);
    if (c_.query_rank == 0) sources.queries = sources.keys;
    Layer::for_each_matrix(w.from_query_latent, layer.from_query_latent, [&](const Weights& matrix, const View& out) {
      sources.queries =
          sources.queries +
          product("q_b", {layer.query_latent, matrix, {}, out, w.query_gain, model_.latent_norm_eps_}, sources.keys);
    });
    sources.absorb = [&] {
      return product("key_up", {layer.plain_queries, w.key_up, {}, layer.absorbed}, sources.queries);
    };
    Stages last =
        plan_.attend(prefix_, layer.attention, layer.indexer, chunk_.batch, layer.selection, layer.attended, sources);
    last = product("value_up", {layer.attended, w.value_up, {}, layer.values}, last);
    return product("o_proj", {.x = layer.joined_values(), .weights = w.out, .out = residual_, .addends = {residual_}},
                   last);
  }

  // Adds to `out` if that is the residual stream.
  Stages apply_mlp(const Layer& layer, const Mlp& mlp, const View& out, const Stages& before) {
    const Index width = mlp.gate.values.extent(0);
    const View inner = inner_.slice(0, 0, chunk_.tokens * width).reshape({chunk_.tokens, width});
    const Stages gated = normed_product("gate and up", layer.weights.mlp_gain,
                                        {.weights = mlp.gate, .up = mlp.up, .out = inner}, before);
    return product(
        "down", {.x = inner, .weights = mlp.down, .out = out, .addends = {layer.has_experts() ? View{} : out}}, gated);
  }

  // The shared experts keep memory busy while the others are chosen.
  Stages add_experts(const Layer& layer, const Stages& before) {
    const LayerWeights& w = layer.weights;
    const Activations& a = model_.activations();
    const View ids = layer.choices(layer.chosen.experts, c_.experts_a_token);
    const View factors = layer.choices(layer.chosen.weights, c_.experts_a_token);
    Routing routing = layer.routing;
    routing.shared = 0;
    const Stages scored = normed_product("router", w.mlp_gain, {.weights = w.router, .out = logits_}, before);
    const Stages chosen = plan_.route(prefix_ + "route", {logits_, routing, ids, factors}, scored);

    const Experts& stack = w.experts;
    const Mlp shared = w.shared_in_stack ? Mlp{one_of(stack.gate, c_.experts), one_of(stack.up, c_.experts),
                                               one_of(stack.down, c_.experts)}
                                         : w.mlp;
    const View delta = shared.gate.values ? layer.rows(a.delta) : View{};
    const Stages common = delta ? apply_mlp(layer, shared, delta, before) : Stages{};
    const Stages gated = normed_product(
        "experts' gate and up", w.mlp_gain,
        {.weights = stack.gate, .up = stack.up, .out = routed_inner_, .ids = ids, .factors = factors}, chosen);
    return product(
        "experts' down",
        {.x = routed_inner_, .weights = stack.down, .out = residual_, .ids = ids, .addends = {delta, residual_}},
        chosen + gated + common);
  }

  const Model& model_;
  const Config& c_;
  resident::Plan& plan_;
  const Chunk& chunk_;
  const View residual_, logits_, inner_, routed_inner_;
  std::string prefix_;
};

void Model::plan_resident(resident::Plan& plan, const Chunk& chunk, const Choice& choice,
                          const resident::Ending* ending) const {
  const Stages drawn = ResidentPass{*this, plan, chunk}.run(choice);
  if (ending)
    plan.end(*ending,
             plan.look_up(weights_.embedding, choice.ids, activations().residual.slice(0, 0, chunk.tokens), drawn));
}

void Model::follow_resident(Context& ctx, const ConstView& ids) const {
  const View states = mtp_states(ids.size());
  rms_norm(ctx, activations().residual.slice(0, 0, ids.size()), weights_.final_gain, config_.norm_eps, states);
  rms_norm(ctx, states, mtp().state_gain, config_.norm_eps, states);
  embed_for_mtp(ctx, ids);
}

}  // namespace ferry
