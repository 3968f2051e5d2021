#include "lib/model/probe.hpp"

#include "lib/model/decoder_state.hpp"
#include "offload/context_state.hpp"

namespace ferry::internal {

void observe_drafts(Decoder& decoder, DraftObserver observer) { state_of(decoder).on_draft = std::move(observer); }

void limit_resident(Decoder& decoder, Index workgroups, std::uint32_t patience) {
  state_of(decoder).stepper.limits = {patience, workgroups};
}

View embedding_of(Decoder& decoder) {
  const ConstView table = state_of(decoder).device.model.table();
  return {const_cast<void*>(table.data()), table.type(), table.extents(), table.strides()};
}

// Calls that are only rehearsed choose nothing.
void steer(Decoder& decoder, Steering steering) {
  const Decoder::State& state = state_of(decoder);
  state.device.model.probe.steer = [&ctx = state.ctx, steering = std::move(steering)](Index layer,
                                                                                      const Choices& made) {
    return steering && !Call::state_of(ctx, "steer").workspace_query && steering(layer, made);
  };
}

void keep_choices(Decoder& decoder) {
  Decoder::State& state = state_of(decoder);
  const Model& model = state.device.model;
  const auto another = [&](const View& like) { return state.arenas[0].take(like.type(), like.extents()); };
  std::vector<Choices> kept;
  for (std::size_t l = 0; l < model.layers(); ++l) {
    const Choices shared = model.choices(l);
    const bool selects = l == 0 || model.layer(l).indexer.key_gain;
    kept.push_back(
        {selects ? another(shared.keys) : kept.back().keys, another(shared.experts), another(shared.weights)});
  }
  model.probe.kept = std::move(kept);
  state.stepper.forget();
}

LastStep last_step(Decoder& decoder) {
  const Decoder::State& state = state_of(decoder);
  const Model& model = state.device.model;
  const Index tokens = state.stepper.chunk().tokens;
  LastStep last{state.stepper.logits()};
  for (std::size_t l = 0; l < state.config.layers.size() && !model.probe.kept.empty(); ++l) {
    const LayerWeights& w = model.layer(l);
    const Choices& kept = model.probe.kept[l];
    Choices& made = last.choices.emplace_back();
    if (w.indexer.key_gain && state.stepper.chunk().selects) made.keys = kept.keys.slice(0, 0, tokens);
    if (!w.router.values) continue;
    const Index each = state.config.experts_a_token + (state.report.form == StepForm::resident ? 0 : w.shared_in_stack);
    made.experts = kept.experts.slice(0, 0, tokens * each).reshape({tokens, each});
    made.weights = kept.weights.slice(0, 0, tokens * each).reshape({tokens, each});
  }
  return last;
}

}  // namespace ferry::internal
