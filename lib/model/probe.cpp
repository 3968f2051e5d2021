#include "lib/model/probe.hpp"

#include "lib/model/decoder_state.hpp"
#include "offload/context_state.hpp"

namespace ferry::internal {
namespace {

bool has_own_indexer(const LayerConfig& layer) {
  const auto* attention = layer.find<LatentAttentionConfig>();
  return attention && attention->own_indexer;
}

}  // namespace

void observe_drafts(Decoder& decoder, DraftObserver observer) { state_of(decoder).on_draft = std::move(observer); }

void limit_resident(Decoder& decoder, Index workgroups, std::uint32_t patience, std::uint32_t stall) {
  state_of(decoder).stepper.forms.limits = {patience, workgroups, stall};
}

void loop_back(Decoder& decoder, std::uint32_t nanoseconds, QueuedSum in_graphs) {
  state_of(decoder).stepper.forms.loop_back(nanoseconds, std::move(in_graphs));
}

Index steps_built(Decoder& decoder) { return state_of(decoder).stepper.forms.builds(); }

View embedding_of(Decoder& decoder) {
  const ConstView table = state_of(decoder).device.model.table();
  return {const_cast<void*>(table.data()), table.type(), table.extents(), table.strides()};
}

// Calls that are only rehearsed choose nothing.
void steer(Decoder& decoder, Steering steering) {
  const Decoder::State& state = state_of(decoder);
  state.device.model.steer = [&ctx = state.ctx, steering = std::move(steering)](Index layer, const Choices& made) {
    return steering && !Call::state_of(ctx, "steer").workspace_query && steering(layer, made);
  };
}

void keep_choices(Decoder& decoder) {
  Decoder::State& state = state_of(decoder);
  const auto another = [&](const View& like) {
    return like ? state.arenas[0].take(like.type(), like.extents()) : like;
  };
  View keys;
  for (const Layer& layer : state.device.model.layers()) {
    Choices &attention = layer.attention.block->choices, &mlp = layer.feed_forward.block->choices;
    if (!keys || has_own_indexer(state.config.layer(layer.index))) keys = another(attention.keys);
    attention.keys = keys, mlp = {.experts = another(mlp.experts), .weights = another(mlp.weights)};
  }
  state.keeps_choices = true;
  state.stepper.forms.forget();
}

LastStep last_step(Decoder& decoder) {
  const Decoder::State& state = state_of(decoder);
  const Index tokens = state.stepper.logits().extent(0);
  LastStep last{state.stepper.logits(), state.stepper.drafts()};
  for (std::size_t l = 0; l < state.config.layers.size() && state.keeps_choices; ++l) {
    const Layer& layer = state.device.model.layers()[l];
    Choices& made = last.choices.emplace_back();
    if (has_own_indexer(state.config.layers[l]) && state.stepper.chunk().selects)
      made.keys = layer.attention.block->choices.keys.slice(0, 0, tokens);
    const auto* experts = state.config.layers[l].find<RoutedExpertsConfig>();
    if (!experts) continue;
    const LayerBlock& block = *layer.feed_forward.block;
    const Index each = experts->a_token + (state.report.form == StepForm::resident ? 0 : block.experts.shared);
    made.experts = block.choices.experts.slice(0, 0, tokens * each).reshape({tokens, each});
    made.weights = block.choices.weights.slice(0, 0, tokens * each).reshape({tokens, each});
  }
  return last;
}

}  // namespace ferry::internal
