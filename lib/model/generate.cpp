#include <ferry/buffer.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include "lib/model/speculation.hpp"

namespace ferry {
namespace {

// Steps between two looks by the host. Those after an end id are lost, unless they are resident and stop by themselves.
constexpr Index kBlindSteps = 4, kWatchedSteps = 16;

class Generator {
 public:
  using Ids = std::vector<std::int32_t>;

  Generator(Decoder::State& state, Index sequences, const Generation& generation)
      : state_(state), generation_(generation), results_(sequences) {}

  std::vector<Ids> run(std::span<const Ids> prompts) {
    start(prompts);
    const Index together = state_.device.step.logits.extent(0) / (1 + state_.drafts);
    for (std::vector<Index> active = going_on(); !active.empty() && !stopping(); active = going_on())
      for (std::size_t first = 0; first < active.size(); first += together)
        extend(std::span{active}.subspan(first, lesser<std::size_t>(together, active.size() - first)));
    return std::move(results_);
  }

 private:
  bool stopping() const { return state_.is_interrupted(state_.stopping); }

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

  // Step 1 is the prompt's.
  [[noreturn]] static void reject_logits(Index sequence, Index step, Index position) {
    fail(
        "generate: in step {}, the logits of sequence {} at position {} are not finite: a weight is NaN or infinite, "
        "or the activations overflow",
        step, sequence, position);
  }

  void emit(Index sequence, std::int32_t id) {
    const Index earlier = std::ssize(results_[sequence]), position = starts_[sequence] + earlier;
    if (id == kNotFinite) reject_logits(sequence, earlier + 1, position - 1);
    state_.pages.write_ids(sequence, position, {&id, 1});
    results_[sequence].push_back(id);
    if (generation_.on_token) generation_.on_token(sequence, id);
  }

  // How many of a sequence's tokens stay.
  Index kept(Index sequence, const Ids& prompt) const {
    if (generation_.start == Start::fresh) return 0;
    const auto held = state_.pages.ids(sequence).first(state_.pages.length(sequence));
    if (generation_.start == Start::append) return std::ssize(held);
    return lesser<Index>(std::ranges::mismatch(held, prompt).in1 - held.begin(), std::ssize(prompt) - 1);
  }

  // Nothing is forgotten until all prompts are known to be good.
  std::vector<Decoder::Input> make_way(std::span<const Ids> prompts) {
    std::vector<Decoder::Input> inputs;
    Index growth = 0;
    for (Index s = 0; s < std::ssize(prompts); ++s) {
      state_.check_sequence("generate", s);
      const Index before = generation_.start == Start::append ? state_.pages.length(s) : 0;
      check_tokens(state_.info, prompts[s], before);
      starts_.push_back(before + std::ssize(prompts[s]));
      inputs.push_back({s, std::span{prompts[s]}.last(starts_[s] - kept(s, prompts[s]))});
      growth += starts_[s] - state_.pages.length(s);
    }
    state_.check_room("generate", growth);
    state_.spread.least(0);  // where a rank's failure above reaches the others
    for (const auto& [s, tokens] : inputs) state_.pages.resize(s, starts_[s] - std::ssize(tokens));
    return inputs;
  }

  LogitsObserver checked_observer() const {
    if (!generation_.on_prompt_logits) return {};
    return [this](Index sequence, Index position, std::span<const float> logits) {
      if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
        reject_logits(sequence, 1, position);
      generation_.on_prompt_logits(sequence, position, logits);
    };
  }

  void start(std::span<const Ids> prompts) {
    Context& ctx = state_.ctx;
    const Index sequences = std::ssize(prompts);
    const Buffer logits{ctx, Type::f32, {sequences, state_.info.vocabulary}};
    const Buffer counters{ctx, Type::i64, {sequences}}, ids{ctx, Type::i32, {sequences}};
    const Choice choice{generation_.sampling, counters, logits, ids};
    ctx.reserve_workspace(ctx.workspace_for([&] { sample(ctx, choice.draw()); }));
    const auto reject = [](Index sequence, Index position) { reject_logits(sequence, 1, position); };
    if (!state_.append(make_way(prompts), logits, checked_observer(), [&] { return stopping(); }, reject)) return;
    if (generation_.max_new == 0) return;

    std::vector<std::int64_t> counts;
    std::vector<Penalties::Row> rows;
    for (Index s = 0; s < sequences; ++s) {
      counts.push_back(draw_counter(s, starts_[s]));
      rows.push_back({s, state_.pages.ids(s).first(starts_[s])});
    }
    ctx.upload({counts.data(), {sequences}}, counters);
    sample(ctx, choice.draw());
    Ids drawn(sequences);
    ctx.download(ids, {drawn.data(), {sequences}});
    if (const Penalties& penalties = state_.device.step.penalties; penalties.any())
      penalties.draw_again(ctx, choice, rows, drawn);
    state_.spread.share(drawn);
    for (Index s = 0; s < sequences; ++s) emit(s, drawn[s]);
  }

  // If anything throws, the sequences keep the ids that were given out.
  void extend(std::span<const Index> sequences) {
    state_.check_room("generate", std::ssize(sequences));
    Index most = (state_.cache_tokens - state_.pages.tokens()) / std::ssize(sequences);
    Ids last;
    for (const Index s : sequences) {
      most = lesser(most, room(s));
      last.push_back(results_[s].back());
    }
    const auto cut_back = [&] {
      for (const Index s : sequences) state_.pages.resize(s, starts_[s] + std::ssize(results_[s]) - 1);
    };
    try {
      state_.drafts > 0 ? verify(sequences, last, lesser(most - 1, state_.drafts)) : step(sequences, last, most);
    } catch (...) {
      cut_back();
      throw;
    }
    cut_back();
    for (const Index s : sequences) state_.pages.release(s);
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

  Decoder::State& state_;
  const Generation& generation_;
  std::vector<Ids> results_;
  std::vector<Index> starts_;  // the position of each sequence's first new id
};

void finish(Decoder::State& state) {
  state.is_generating = false;
  const std::int32_t zero = 0;
  const std::lock_guard lock{state.request_mutex};
  if (state.stopping.exchange(false)) state.ctx.upload({&zero, {1}}, state.device.step.request);
}

}  // namespace

std::vector<std::vector<std::int32_t>> generate(Decoder& decoder, std::span<const std::vector<std::int32_t>> prompts,
                                                const Generation& generation) {
  Decoder::State& state = state_of(decoder);
  const std::lock_guard lock{state.turn};
  outside_a_query(state.ctx);
  if (std::exchange(state.is_generating, true)) fail("generate: it was called from one of its own callbacks");
  state.report = {};
  try {
    std::vector<std::vector<std::int32_t>> results;
    state.spread.together([&] {
      if (generation.max_new < 0) fail("generate: max_new is {}; expected 0 or more", generation.max_new);
      if (generation.on_timeline && generation.form != StepForm::automatic && generation.form != StepForm::resident)
        fail("generate: only resident steps have a timeline");
      check_sampling(generation.sampling);
      state.stepper.check_form(generation);
      results = Generator{state, std::ssize(prompts), generation}.run(prompts);
    });
    finish(state);
    return results;
  } catch (...) {
    finish(state);
    throw;
  }
}

}  // namespace ferry
