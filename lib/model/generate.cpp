#include <ferry/buffer.hpp>

#include <algorithm>

#include "lib/model/speculation.hpp"

namespace ferry {
namespace {

// Steps between two looks by the host. Those after an end id are lost, unless they are resident and stop by themselves.
constexpr Index kBlindSteps = 4, kWatchedSteps = 16;

class Generator {
 public:
  using Ids = std::vector<std::int32_t>;

  Generator(Decoder& decoder, Index sequences, const Generation& generation)
      : decoder_(decoder), state_(state_of(decoder)), generation_(generation), results_(sequences) {}

  std::vector<Ids> run(std::span<const Ids> prompts) {
    start(prompts);
    const Index together = state_.device.step.logits.extent(0) / (1 + state_.drafts);
    for (std::vector<Index> active = going_on(); !active.empty() && !stopping(); active = going_on())
      for (std::size_t first = 0; first < active.size(); first += together)
        extend(std::span{active}.subspan(first, lesser<std::size_t>(together, active.size() - first)));
    return std::move(results_);
  }

 private:
  bool stopping() const { return state_.spread.least(!state_.stopping) == 0; }

  bool ends(std::int32_t id) const {
    return !generation_.ignore_end_ids && std::ranges::count(state_.info.end_ids, id);
  }

  // The ids that a sequence may still get.
  Index room(Index sequence) const {
    const Ids& ids = results_[sequence];
    if (ids.empty() || ends(ids.back())) return 0;
    return lesser(generation_.max_new - std::ssize(ids), state_.info.context_limit - state_.pages.length(sequence));
  }

  std::vector<Index> going_on() const {
    std::vector<Index> active;
    for (Index s = 0; s < std::ssize(results_); ++s)
      if (room(s) > 0) active.push_back(s);
    return active;
  }

  void emit(Index sequence, std::int32_t id) {
    results_[sequence].push_back(id);
    if (generation_.on_token) generation_.on_token(sequence, id);
  }

  void start(std::span<const Ids> prompts) {
    Context& ctx = state_.ctx;
    const Index sequences = std::ssize(prompts);
    const Buffer logits{ctx, Type::f32, {sequences, state_.info.vocabulary}};
    const Buffer counters{ctx, Type::i64, {sequences}}, ids{ctx, Type::i32, {sequences}};
    const auto draw = [&] { sample(ctx, logits, generation_.sampling, counters, ids); };
    // This also checks the sampling options, before the prompts are spent on them.
    ctx.reserve_workspace(ctx.workspace_for(draw));
    std::vector<Decoder::Input> inputs(sequences);
    for (Index s = 0; s < sequences; ++s) inputs[s] = {s, prompts[s]};
    decoder_.forward(inputs, logits, generation_.on_prompt_logits);
    if (generation_.max_new == 0) return;

    std::vector<std::int64_t> counts(sequences);
    for (Index s = 0; s < sequences; ++s) counts[s] = draw_counter(s, state_.pages.length(s));
    ctx.upload({counts.data(), {sequences}}, counters);
    draw();
    Ids drawn(sequences);
    ctx.download(ids, {drawn.data(), {sequences}});
    state_.spread.share(drawn);
    for (Index s = 0; s < sequences; ++s) emit(s, drawn[s]);
  }

  // If anything throws, the sequences keep the ids that were given out.
  void extend(std::span<const Index> sequences) {
    state_.check_room("generate", std::ssize(sequences));
    Index most = (state_.cache_tokens - state_.pages.tokens()) / std::ssize(sequences);
    Ids last;
    std::vector<Index> bases;
    for (const Index s : sequences) {
      most = lesser(most, room(s));
      last.push_back(results_[s].back());
      bases.push_back(state_.pages.length(s) - std::ssize(results_[s]));
    }
    const auto cut_back = [&] {
      for (std::size_t i = 0; i < sequences.size(); ++i)
        state_.pages.resize(sequences[i], bases[i] + std::ssize(results_[sequences[i]]));
    };
    try {
      state_.drafts > 0 ? verify(sequences, last, lesser(most - 1, state_.drafts)) : step(sequences, last, most);
    } catch (...) {
      cut_back();
      throw;
    }
    cut_back();
  }

  void verify(std::span<const Index> sequences, const Ids& last, Index drafts) {
    const auto drawn =
        speculate(state_, sequences, last, drafts, generation_, [&](std::int32_t id) { return ends(id); });
    state_.report.steps += std::ssize(sequences);
    for (std::size_t i = 0; i < sequences.size(); ++i)
      for (const std::int32_t id : drawn[i]) emit(sequences[i], id);
  }

  void step(std::span<const Index> sequences, const Ids& last, Index most) {
    Stepper::Burst burst{sequences, last, 0, false};
    const auto lengthen = [&](Index steps) {
      steps = lesser(steps, most);
      for (const Index s : sequences) state_.pages.resize(s, state_.pages.length(s) + steps - burst.steps);
      burst.steps = steps;
    };
    lengthen(1);
    const StepForm form = state_.report.form = state_.stepper.prepare(burst, state_.pages, generation_);
    if (form != StepForm::launches)
      lengthen(lesser(state_.stepper.steps_in_shape(burst, state_.pages), form == StepForm::graph ? kBlindSteps
                                                                          : generation_.on_token
                                                                              ? kWatchedSteps
                                                                              : Stepper::kMostSteps));
    const Ids ids = state_.stepper.run(burst, state_.pages, generation_);
    const std::size_t rows = sequences.size();
    for (std::size_t i = 0; i < ids.size() && !(i > 0 && i % rows == 0 && state_.stopping); ++i) {
      if (ends(results_[sequences[i % rows]].back())) continue;
      ++state_.report.steps;
      emit(sequences[i % rows], ids[i]);
    }
  }

  Decoder& decoder_;
  Decoder::State& state_;
  const Generation& generation_;
  std::vector<Ids> results_;
};

void forget_request(Decoder::State& state) {
  const std::int32_t zero = 0;
  const std::lock_guard lock{state.request_mutex};
  if (state.stopping.exchange(false)) state.ctx.upload({&zero, {1}}, state.device.step.request);
}

}  // namespace

std::vector<std::vector<std::int32_t>> generate(Decoder& decoder, std::span<const std::vector<std::int32_t>> prompts,
                                                const Generation& generation) {
  Decoder::State& state = state_of(decoder);
  state.report = {};
  try {
    std::vector<std::vector<std::int32_t>> results;
    state.spread.together([&] {
      if (generation.max_new < 0) fail("generate: max_new is {}; expected 0 or more", generation.max_new);
      if (generation.on_timeline && generation.form != StepForm::automatic && generation.form != StepForm::resident)
        fail("generate: only resident steps have a timeline");
      state.stepper.check_form(generation);
      results = Generator{decoder, std::ssize(prompts), generation}.run(prompts);
    });
    forget_request(state);
    return results;
  } catch (...) {
    forget_request(state);
    throw;
  }
}

}  // namespace ferry
