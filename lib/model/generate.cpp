#include <ferry/buffer.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include "lib/model/serve.hpp"

namespace ferry {
namespace {

// Steps between two looks by the host. Those after an end id are lost, unless they are resident and stop by themselves.
constexpr Index kBlindSteps = 4, kWatchedSteps = 16;

// Ranks may differ in their callbacks.
BurstOptions options_of(const Decoder::State& state, const Generation& generation) {
  const bool is_traced = !state.spread.least(!generation.on_timeline);
  return {{.max_new = state.spread.least(generation.on_token ? kWatchedSteps : Stepper::kMostSteps),
           .form = is_traced ? StepForm::resident : generation.form},
          kBlindSteps,
          generation.on_timeline};
}

// With a resident step each rank draws for itself, and runs as many steps at once as these say.
std::uint64_t digest_of(const Generation& generation) {
  const Sampling& s = generation.sampling;
  Digest digest;
  digest.add(generation.max_new, generation.ignore_end_ids, Index(generation.form), bits_of(s.effective_temperature()),
             s.top_k, bits_of(s.top_p), bits_of(s.min_p), s.seed);
  return digest.value;
}

class Generator {
 public:
  using Ids = std::vector<std::int32_t>;

  Generator(Decoder::State& state, Index sequences, const Generation& generation)
      : state_(state), generation_(generation), options_(options_of(state, generation)), results_(sequences) {}

  std::vector<Ids> run(std::span<const Ids> prompts) {
    state_.stepper.check_form(options_);
    start(prompts);
    const Index together = state_.device.step.sequences;
    for (std::vector<Index> active = going_on(); !active.empty() && !stopping(); active = going_on())
      for (std::size_t first = 0; first < active.size(); first += together)
        extend(std::span{active}.subspan(first, lesser<std::size_t>(together, active.size() - first)));
    return std::move(results_);
  }

 private:
  bool stopping() const { return state_.is_interrupted(state_.stopping); }

  std::span<const std::int32_t> end_ids() const {
    return generation_.ignore_end_ids ? std::span<const std::int32_t>{} : state_.info.end_ids;
  }

  // The ids that a sequence may still get.
  Index room(Index sequence) const {
    const Ids& ids = results_[sequence];
    if (ids.empty() || std::ranges::count(end_ids(), ids.back()) > 0) return 0;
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
    std::vector<std::pair<Index, Index>> cuts;
    Index growth = 0;
    for (Index s = 0; s < std::ssize(prompts); ++s) {
      state_.check_sequence("generate", s);
      const Index before = generation_.start == Start::append ? state_.pages.length(s) : 0;
      check_tokens(state_.info, prompts[s], before);
      starts_.push_back(before + std::ssize(prompts[s]));
      const Index stay = kept(s, prompts[s]);
      inputs.push_back({s, std::span{prompts[s]}.last(starts_[s] - stay)});
      growth += starts_[s] - cuts.emplace_back(s, state_.pages.would_lose(s, stay) ? 0 : stay).second;
    }
    state_.check_files();
    state_.check_room("generate", growth, cuts);
    state_.spread.least(0);  // where a rank's failure above reaches the others
    for (const auto& [s, tokens] : inputs) state_.cut_back(s, starts_[s] - std::ssize(tokens));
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
      counts.push_back(draw_counter(std::uint32_t(s), starts_[s]));
      rows.push_back({std::uint32_t(s), state_.pages.ids(s).first(starts_[s])});
    }
    ctx.upload({counts.data(), {sequences}}, counters);
    sample(ctx, choice.draw());
    Ids drawn(sequences);
    ctx.download(ids, {drawn.data(), {sequences}});
    if (const Penalties& penalties = state_.device.step.penalties; penalties.any())
      penalties.draw_again(ctx, choice, rows, drawn);
    state_.spread.share(drawn);
    for (Index s = 0; s < sequences; ++s) {
      state_.pages.write_ids(s, starts_[s], {&drawn[s], 1});
      emit(s, drawn[s]);
    }
  }

  // If anything throws, the sequences keep the ids that were given out.
  void extend(std::span<const Index> sequences) {
    state_.check_files();
    state_.check_room("generate", std::ssize(sequences));
    BurstOptions options = options_;
    std::vector<StepInput> inputs;
    for (const Index s : sequences) {
      options.max_new = lesser(options.max_new, room(s));
      inputs.push_back({s, results_[s].back(), generation_.sampling, std::uint32_t(s), end_ids()});
    }
    const auto cut_back = [&] {
      for (const Index s : sequences) state_.cut_back(s, starts_[s] + std::ssize(results_[s]) - 1);
    };
    try {
      emit_all(sequences, run_burst(state_, inputs, options));
    } catch (...) {
      cut_back();
      throw;
    }
    cut_back();
    for (const Index s : sequences) state_.pages.release(s);
  }

  // A step at a time. All ranks must give out the same ids, so they stop only between bursts.
  void emit_all(std::span<const Index> sequences, std::vector<StepOutput> outputs) {
    std::size_t longest = 0;
    for (StepOutput& out : outputs) {
      if (out.finish == Finish::not_finite) out.ids.push_back(kNotFinite);
      longest = greater(longest, out.ids.size());
    }
    const bool can_stop = state_.drafts == 0 && !state_.spread.group();
    for (std::size_t step = 0; step < longest && !(step > 0 && can_stop && state_.stopping); ++step)
      for (std::size_t i = 0; i < sequences.size(); ++i)
        if (step < outputs[i].ids.size()) emit(sequences[i], outputs[i].ids[step]);
  }

  Decoder::State& state_;
  const Generation& generation_;
  const BurstOptions options_;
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
      state.spread.require_same(digest_of(generation));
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
