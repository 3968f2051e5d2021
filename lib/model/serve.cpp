// Steps of any set of sequences.
#include "lib/model/serve.hpp"

#include <algorithm>
#include <bit>

#include "lib/model/speculation.hpp"

namespace ferry {
namespace {

// What ranks must agree on.
std::uint64_t digest_of(std::span<const StepInput> inputs, const StepOptions& options, const Decoder::State& state) {
  Digest digest;
  digest.add(options.max_new, options.log_probabilities, options.likeliest, Index(options.form));
  for (const StepInput& input : inputs) {
    const Filters filters = filters_of(input.sampling, state.info.vocabulary);
    digest.add(input.sequence, input.token, state.pages.length(input.sequence), input.stream, filters.top_k,
               filters.seed, bits_of(filters.temperature), bits_of(filters.top_p), bits_of(input.sampling.min_p));
    for (const std::int32_t id : input.end_ids) digest.add(id);
    for (const std::uint32_t word : input.mask) digest.add(word);
  }
  return digest.value;
}

void check_step(const Decoder::State& state, std::span<const StepInput> inputs, const StepOptions& options) {
  if (state.is_generating) fail("step: it was called from a callback of generate");
  if (options.max_new < 1) fail("step: max_new is {}; expected 1 or more", options.max_new);
  if (options.likeliest < 0 || options.likeliest > LogProbabilities::kMostLikeliest)
    fail("step: likeliest is {}; expected 0 to {}", options.likeliest, LogProbabilities::kMostLikeliest);
  std::vector<Decoder::Input> appended;
  for (const StepInput& input : inputs) {
    appended.push_back({input.sequence, {&input.token, 1}});
    check_sampling(input.sampling);
    if (input.mask.empty()) continue;
    if (const Index words = ceil_div(state.info.vocabulary, 32); std::ssize(input.mask) != words)
      fail("step: the mask of sequence {} has {} words; expected {}", input.sequence, input.mask.size(), words);
    if (!state.device.step.penalties.leaves_any(input.mask))
      fail("step: the mask of sequence {} leaves no id to draw", input.sequence);
  }
  state.check("step", appended);
}

// Each input's next ids are every so many of those drawn, from its own place on.
std::vector<Kept> plain_steps(Decoder::State& state, std::span<const StepInput> inputs, Index most,
                              const BurstOptions& options, Stepper::Drawn& drawn) {
  std::vector<std::int32_t> tokens;
  for (const StepInput& input : inputs) tokens.push_back(input.token);
  Stepper::Burst burst{inputs, tokens, 0, false};
  const auto lengthen = [&](Index steps) {
    for (const StepInput& input : inputs)
      state.pages.resize(input.sequence, state.pages.length(input.sequence) + steps - burst.steps);
    burst.steps = steps;
  };
  lengthen(1);
  const StepForm form = state.report.form = state.stepper.prepare(burst, state.pages, options);
  if (form != StepForm::resident) most = lesser(most, form == StepForm::graph ? options.blind_steps : 1);
  lengthen(lesser(most, state.stepper.steps_in_shape(burst, state.pages, options)));
  drawn = state.stepper.run(burst, state.pages, options);
  std::vector<Kept> kept(inputs.size());
  for (std::size_t i = 0; i < drawn.ids.size(); ++i) kept[i % inputs.size()].push_back(Index(i));
  return kept;
}

}  // namespace

std::vector<StepOutput> run_burst(Decoder::State& state, std::span<const StepInput> inputs, const BurstOptions& options,
                                  Index spare) {
  Index most = lesser(options.max_new, (state.cache_tokens - spare - state.pages.tokens()) / std::ssize(inputs));
  std::vector<Index> lengths;
  for (const StepInput& input : inputs) {
    lengths.push_back(state.pages.length(input.sequence));
    most = lesser(most, input.mask.empty() ? state.info.context_limit - lengths.back() : 1);
    state.own_last_page(input.sequence);
    state.pages.write_ids(input.sequence, lengths.back(), {&input.token, 1});
  }
  Stepper::Drawn drawn;
  const std::vector<Kept> kept = state.drafts > 0 ? speculate(state, inputs, most, options, drawn)
                                                  : plain_steps(state, inputs, most, options, drawn);
  state.report.fallback = state.stepper.forms.fallback();

  const Index each = state.stepper.logits().extent(0) / std::ssize(inputs);  // of a step's tokens
  std::vector<StepOutput> outputs(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    StepOutput& out = outputs[i];
    for (auto row = kept[i].begin(); row != kept[i].end() && out.finish == Finish::none; ++row) {
      const std::int32_t id = drawn.ids[*row];
      out.finish = id == kNotFinite ? Finish::not_finite : ends(inputs[i], id) ? Finish::end_id : Finish::none;
      if (id == kNotFinite) break;
      out.ids.push_back(id);
      ++(*row % each == 0 ? state.report.steps : state.report.accepted);
      if (*row % each == 0) state.report.drafts += each - 1;
      if (options.log_probabilities) out.log_probabilities.push_back(drawn.probabilities[*row].drawn);
      if (options.likeliest > 0) out.likeliest.push_back(std::move(drawn.probabilities[*row].likeliest));
    }
    const Index length = lengths[i] + std::ssize(out.ids);
    state.pages.write_ids(inputs[i].sequence, lengths[i] + 1, out.ids);
    state.cut_back(inputs[i].sequence, length);
    if (out.finish == Finish::none && length == state.info.context_limit) out.finish = Finish::context_limit;
  }
  return outputs;
}

std::vector<StepOutput> step(Decoder& decoder, std::span<const StepInput> inputs, const StepOptions& options) {
  Decoder::State& state = state_of(decoder);
  const std::lock_guard lock{state.turn};
  outside_a_query(state.ctx);
  std::vector<StepOutput> outputs;
  std::vector<Index> lengths;
  try {
    state.spread.together([&] {
      check_step(state, inputs, options);
      state.spread.require_same(digest_of(inputs, options, state));
      state.report = {};
      for (const StepInput& input : inputs)
        state.restore(input.sequence), lengths.push_back(state.pages.length(input.sequence));
      for (auto rest = inputs; !rest.empty();) {
        const auto some = rest.first(lesser<std::size_t>(state.device.step.sequences, rest.size()));
        rest = rest.subspan(some.size());
        std::ranges::move(run_burst(state, some, {options, options.max_new}, std::ssize(rest)),
                          std::back_inserter(outputs));
      }
    });
  } catch (...) {
    for (std::size_t i = 0; i < lengths.size(); ++i) state.cut_back(inputs[i].sequence, lengths[i]);
    throw;
  }
  for (const StepInput& input : inputs) state.pages.release(input.sequence);
  return outputs;
}

}  // namespace ferry
