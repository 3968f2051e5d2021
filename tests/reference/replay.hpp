// A model's tuned kernels against its portable ones. A choice of experts or keys that flips by rounding changes the
// logits by much of their size. So the portable run is forced to the tuned run's choices, and every row must be close.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "lib/model/probe.hpp"
#include "tests/reference/transfer.hpp"

namespace ferry::reference {

class Recording {
 public:
  static constexpr double kRowBound = 0x1p-5;
  /// Forcing would hide choices that are simply wrong, so the portable kernels' own must mostly be the same.
  static constexpr double kMostDisagreement = 0.25;

  /// Of the latest step of `generate`, after `keep_choices`.
  static Recording of_last_step(Decoder& decoder) {
    Recording r;
    const internal::LastStep last = internal::last_step(decoder);
    for (Index row = 0; row < last.logits.extent(0); ++row)
      r.rows_.push_back(fetch<float>(decoder.context(), last.logits[row]));
    for (std::size_t layer = 0; layer < last.choices.size(); ++layer)
      r.note(decoder.context(), Index(layer), last.choices[layer]);
    return r;
  }

  /// Appends the inputs, and takes them back. Of a long row of logits it keeps some thousands, evenly spaced.
  static Recording of_forward(Decoder& decoder, std::span<const Decoder::Input> inputs) {
    Recording r;
    r.stride_ = 1 + decoder.info().vocabulary / 4096;
    const auto note = [&](Index layer, const internal::Choices& made) {
      return r.note(decoder.context(), layer, made), false;
    };
    run(decoder, inputs, note,
        [&](Index, Index, auto logits) { r.rows_.push_back(r.thinned(logits, r.rows_.size())); });
    take_back(decoder, inputs);
    return r;
  }

  /// In the order that gives the sequences the same pages again.
  static void take_back(Decoder& decoder, std::span<const Decoder::Input> inputs) {
    for (auto input = inputs.rbegin(); input != inputs.rend(); ++input)
      decoder.truncate(input->sequence, decoder.length(input->sequence) - std::ssize(input->tokens));
  }

  /// Each is over its bound, so up to 1 passes.
  struct Errors {
    double logits = 0, weights = 0, experts = 0, keys = 0;
    double worst() const { return std::max({logits, weights, experts, keys}); }
  };

  /// Appends the recorded tokens with portable kernels, to which it leaves the context set. They must get the same
  /// pages.
  Errors replay(Decoder& decoder, std::span<const Decoder::Input> inputs) && {
    Context& ctx = decoder.context();
    Errors errors;
    std::size_t row = 0;
    ctx.set_kernels(Kernels::portable);
    run(
        decoder, inputs,
        [&](Index layer, const internal::Choices& made) { return force(ctx, layer, made, errors), true; },
        [&](Index, Index, auto logits) {
          errors.logits = std::max(errors.logits, row_error(rows_.at(row), thinned(logits, row)));
          ++row;
        });
    if (row != rows_.size()) errors.logits = HUGE_VAL;
    errors.experts = tallies_[0].error(), errors.keys = tallies_[1].error();
    return errors;
  }

 private:
  struct Chosen {
    Index width;
    std::vector<std::int32_t> ids;
    std::vector<float> weights;
  };
  struct Tally {
    double all = 0, different = 0;
    double error() const { return different / std::max(all, 1.0) / kMostDisagreement; }
  };

  template <class T>
  static std::vector<T> fetch(Context& ctx, const ConstView& view) {
    std::vector<T> values(view ? view.size() : 0);
    if (view) ctx.download(view, {values.data(), view.extents()});
    return values;
  }

  static double row_error(const std::vector<float>& tuned, const std::vector<float>& portable) {
    Array actual{Type::f32, {1, std::ssize(tuned)}};
    std::ranges::copy(tuned, actual.values.begin());
    return worst_row_error(actual, {portable.begin(), portable.end()}) / kRowBound;
  }

  static void run(Decoder& decoder, std::span<const Decoder::Input> inputs, const internal::Steering& steering,
                  const LogitsObserver& observer) {
    // The MTP layer's choices change no logit of the model's.
    internal::steer(decoder, [&](Index layer, const internal::Choices& made) {
      return layer < decoder.info().layers && steering(layer, made);
    });
    try {
      decoder.forward(inputs, {}, observer);
    } catch (...) {
      internal::steer(decoder, {});
      throw;
    }
    internal::steer(decoder, {});
  }

  std::vector<float> thinned(std::span<const float> logits, std::size_t row) const {
    std::vector<float> kept;
    for (std::size_t i = row % stride_; i < logits.size(); i += stride_) kept.push_back(logits[i]);
    return kept;
  }

  void note(Context& ctx, Index layer, const internal::Choices& made) {
    for (const bool keys : {false, true})
      if (const View& ids = keys ? made.keys : made.experts)
        chosen_[{layer, keys}].push_back(
            {ids.extent(1), fetch<std::int32_t>(ctx, ids), fetch<float>(ctx, keys ? View{} : made.weights)});
  }

  // A shared expert's column may be in one run alone, and stays as it is.
  void force(Context& ctx, Index layer, const internal::Choices& made, Errors& errors) {
    const bool keys{made.keys};
    const View& view = keys ? made.keys : made.experts;
    std::deque<Chosen>& queue = chosen_[{layer, keys}];
    if (queue.empty() || std::ssize(queue[0].ids) != view.extent(0) * queue[0].width)
      throw Error{"the portable run makes a choice that the tuned one did not"};
    const Chosen& tuned = queue[0];
    Chosen own{view.extent(1), fetch<std::int32_t>(ctx, view), fetch<float>(ctx, made.weights)};
    const Index width = std::min(own.width, tuned.width);
    for (Index t = 0; t < view.extent(0); ++t) {
      const Index from = t * tuned.width, to = t * own.width;
      const auto [mine, theirs] = std::pair{sorted(own, to, width), sorted(tuned, from, width)};
      std::vector<std::int32_t> common;
      std::ranges::set_intersection(mine.ids, theirs.ids, std::back_inserter(common));
      tallies_[keys].all += double(width - std::ranges::count(theirs.ids, -1));
      tallies_[keys].different += double(width - std::ssize(common));
      if (!keys && mine.ids == theirs.ids)
        errors.weights = std::max(errors.weights, row_error(theirs.weights, mine.weights));
      std::copy_n(&tuned.ids[from], width, &own.ids[to]);
      if (!keys) std::copy_n(&tuned.weights[from], width, &own.weights[to]);
    }
    ctx.upload({own.ids.data(), view.extents()}, view);
    if (!keys) ctx.upload({own.weights.data(), view.extents()}, made.weights);
    queue.pop_front();
  }

  static Chosen sorted(const Chosen& all, Index first, Index width) {
    std::vector<std::pair<std::int32_t, float>> pairs;
    for (Index i = first; i < first + width; ++i)
      pairs.emplace_back(all.ids[i], all.weights.empty() ? 0 : all.weights[i]);
    std::ranges::sort(pairs);
    Chosen row{width};
    for (const auto& [id, weight] : pairs) row.ids.push_back(id), row.weights.push_back(weight);
    return row;
  }

  std::vector<std::vector<float>> rows_;
  std::size_t stride_ = 1;
  std::map<std::pair<Index, bool>, std::deque<Chosen>> chosen_;  // by layer, and whether of keys; a chunk each
  Tally tallies_[2];
};

/// Runs one step of `generate` in a form, after the tokens that the sequences have and one more each, and replays it.
/// That token and the replay take portable kernels. With drafts, the step is one that verifies all of them.
inline Recording::Errors check_step(Decoder& decoder, std::vector<std::vector<std::int32_t>> tokens, StepForm form,
                                    Kernels kernels, Index drafts = 0) {
  Context& ctx = decoder.context();
  const std::vector<std::vector<std::int32_t>> prompts = tokens;
  std::vector<Index> lengths;
  for (auto& own : tokens) lengths.push_back(decoder.length(std::ssize(lengths)) + std::ssize(own)), own.clear();
  std::set<Index> stepped;
  const auto on_token = [&](Index sequence, std::int32_t id) {
    ctx.set_kernels(kernels);
    tokens[sequence].empty() ? tokens[sequence].push_back(id) : void(stepped.insert(sequence));
    if (stepped.size() == tokens.size()) decoder.stop();
  };
  ctx.set_kernels(form <= StepForm::launches ? Kernels::portable : kernels);
  generate(decoder, prompts,
           {.max_new = 2 + drafts, .ignore_end_ids = true, .on_token = on_token, .form = form, .start = Start::append});
  const ConstView drafted = internal::last_step(decoder).drafts;
  for (Index j = 0; j < drafts; ++j) {
    const Array ids = download(ctx, drafted[j]);
    for (std::size_t s = 0; s < tokens.size(); ++s) tokens[s].push_back(std::int32_t(ids.values[s]));
  }

  Recording recording = Recording::of_last_step(decoder);
  std::vector<Decoder::Input> inputs;
  inputs.reserve(tokens.size());
  for (const auto& own : tokens) inputs.push_back({std::ssize(inputs), own});
  for (Index s = std::ssize(tokens) - 1; s >= 0; --s) decoder.truncate(s, lengths[s]);
  const Recording::Errors errors = std::move(recording).replay(decoder, inputs);
  ctx.set_kernels(kernels);
  return errors;
}

}  // namespace ferry::reference
