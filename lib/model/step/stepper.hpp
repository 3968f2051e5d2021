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
    View integers, counters, filters, logits, history, request;
    Penalties penalties;
  };

  Stepper(Context& ctx, const Config& config, const Model& model, const Arrays& arrays,
          const RoutingObserver& observer);

  /// Each input has `tokens.size() / inputs.size()` of the tokens, which `pages` already counts. With more than one
  /// step that is 1, and `pages` counts the later steps' too.
  struct Burst {
    std::span<const StepInput> inputs;
    std::span<const std::int32_t> tokens;
    Index steps;
    bool verifies;  // whether it is one step that leaves the MTP layer's input
  };

  /// Throws Error, saying why, if the form asked for cannot serve even one token.
  void check_form(const BurstOptions& options);
  /// The form that a burst of this shape takes. Throws Error, saying why, if the one asked for cannot serve.
  StepForm prepare(const Burst& burst, const Pages& pages, const BurstOptions& options);
  /// How many steps can follow from a prepared one, itself included, before the shape changes or the host is needed.
  Index steps_in_shape(const Burst& burst, const Pages& pages, const BurstOptions& options) const;

  struct Drawn {
    std::vector<std::int32_t> ids;  // [steps, tokens], with kNotFinite where the logits were not
    std::vector<LogProbabilities::Row> probabilities;
  };
  /// Of a prepared burst. There may be fewer steps than asked for, after an id that ends a row or a request. `pages`
  /// must have the burst's tokens among its ids.
  Drawn run(const Burst& burst, const Pages& pages, const BurstOptions& options);

  /// Puts the inputs' filters on the device, each for so many rows. Gives what stands for them all: see SampleCall.
  Sampling upload_filters(std::span<const StepInput> inputs, Index each, Index rows) const;

  /// Of the latest burst. The chunk may have rows of padding.
  const Chunk& chunk() const { return layout_.chunk; }
  ConstView logits() const { return layout_.choice.logits.slice(0, 0, rows_); }

  Forms forms;

 private:
  void lay_out(const Burst& burst, const Pages& pages);
  void upload(const Burst& burst, const Pages& pages);
  bool draws_again(const Burst& burst) const;
  void draw_again(const Burst& burst, const Pages& pages, std::span<std::int32_t> ids) const;

  Context& ctx_;
  const Config& config_;
  const Model& model_;
  const Arrays& arrays_;
  LogProbabilities probabilities_;
  StepLayout layout_ = {};
  Index rows_ = 0;
};

}  // namespace ferry
