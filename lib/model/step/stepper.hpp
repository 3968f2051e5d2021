// Decode steps of a few sequences, in any of the forms.
#pragma once

#include "lib/model/log_probabilities.hpp"
#include "lib/model/pages.hpp"
#include "lib/model/penalties.hpp"
#include "lib/model/step/forms.hpp"

namespace ferry {

/// Of `step`, and those that only `generate` has.
struct BurstOptions : StepOptions {
  bool wants_probabilities() const { return log_probabilities || likeliest > 0; }

  Index blind_steps = 1;  // the most that a graph runs at once, since it goes on after an end id
  std::function<void(const Timeline& timeline)> on_timeline = {};
};

class Stepper {
 public:
  static constexpr Index kMostSteps = 256;

  /// What it keeps on the device, for `rows` tokens in a step.
  struct Arrays {
    Arrays(Arena& arena, const Config& config, const Capacity& capacity, Index rows, Index sequences);
    Index widest, sequences;  // the former of a page table
    View integers, drafting, counters, filters, logits, history, request;
    Penalties penalties;
  };

  Stepper(Context& ctx, const Config& config, const Model& model, const Arrays& arrays,
          const RoutingObserver& observer);

  /// Each input has `tokens.size() / inputs.size()` of the tokens, which `pages` already counts. It also counts one for
  /// each later step.
  struct Burst {
    std::span<const StepInput> inputs;
    std::span<const std::int32_t> tokens;
    Index steps;
    bool verifies;      // whether it leaves the MTP layer's input. It is then one step, unless it makes its drafts
    View pending = {};  // see DecoderArrays. If given, a resident step makes its drafts, and moves the MTP layer on
  };

  /// Throws Error, saying why, if the form asked for cannot serve even one token.
  void check_form(const BurstOptions& options);
  /// The form that a burst of this shape takes. Throws Error, saying why, if the one asked for cannot serve.
  StepForm prepare(const Burst& burst, const Pages& pages, const BurstOptions& options);
  /// How many steps can follow from a prepared one, itself included, before the shape changes or the host is needed.
  Index steps_in_shape(const Burst& burst, const Pages& pages, const BurstOptions& options) const;

  struct Drawn {
    std::vector<std::int32_t> ids;  // [steps, tokens], with kNotFinite where the logits were not, and kRejected
    std::vector<LogProbabilities::Row> probabilities;
  };
  /// Of a prepared burst. There may be fewer steps than asked for, after an id that ends a row or a request. `pages`
  /// must have the burst's tokens among its ids.
  Drawn run(const Burst& burst, const Pages& pages, const BurstOptions& options);

  /// Puts the inputs' filters on the device, each for so many of the rows from `first` on. Gives what stands for them
  /// all: see SampleCall.
  Sampling upload_filters(std::span<const StepInput> inputs, Index each, Index rows, Index first = 0) const;
  /// Whether the host has the last word on the ids.
  bool draws_again(std::span<const StepInput> inputs) const;

  /// Of the latest burst. The chunk may have rows of padding.
  const Chunk& chunk() const { return layout_.chunk; }
  ConstView logits() const { return layout_.choice.logits.slice(0, 0, rows_); }
  ConstView drafts() const { return layout_.drafting.tokens.slice(0, 1, layout_.drafting.lengths.extent(0)); }

  Forms forms;

 private:
  void lay_out(const Burst& burst, const Pages& pages);
  void upload(const Burst& burst, const Pages& pages);
  void upload_drafting(const Burst& burst, const Pages& pages);
  void draw_again(const Burst& burst, const Pages& pages, std::span<std::int32_t> ids) const;

  Context& ctx_;
  const Config& config_;
  const Model& model_;
  const Arrays& arrays_;
  LogProbabilities probabilities_;
  StepLayout layout_ = {};
  StepForm form_ = StepForm::launches;
  Index rows_ = 0;
};

}  // namespace ferry
