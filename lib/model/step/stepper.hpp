// Decode steps of a few sequences, in any of the forms.
#pragma once

#include <array>
#include <optional>

#include "lib/model/model.hpp"
#include "lib/model/pages.hpp"
#include "lib/model/penalties.hpp"
#include "offload/queueing.hpp"
#include "ops/resident/program.hpp"

namespace ferry {

class Stepper {
 public:
  static constexpr Index kMostSteps = 256;

  /// What it keeps on the device, for `rows` tokens in a step.
  struct Arrays {
    Arrays(Arena& arena, const Config& config, const Capacity& capacity, Index rows, Index sequences);
    Index widest;  // of a page table
    View integers, counters, logits, history, end_ids, request;
    Penalties penalties;
  };

  Stepper(Context& ctx, const Config& config, const Model& model, const Arrays& arrays,
          const RoutingObserver& observer);

  /// Each sequence has `tokens.size() / sequences.size()` of the tokens, which `pages` already counts. With more than
  /// one step that is 1, and `pages` counts the later steps' too.
  struct Burst {
    std::span<const Index> sequences;
    std::span<const std::int32_t> tokens;
    Index steps;
    bool verifies;  // whether it is one step that leaves the MTP layer's input
  };

  /// Throws Error, saying why, if the form asked for cannot serve even one token.
  void check_form(const Generation& generation);
  /// The form that a burst of this shape would take. Throws Error, saying why, if the one asked for cannot serve.
  StepForm prepare(const Burst& burst, const Pages& pages, const Generation& generation);
  /// How many steps can follow from a prepared one, itself included, before the shape changes.
  Index steps_in_shape(const Burst& burst, const Pages& pages) const;
  /// Gives the ids drawn, [steps, tokens], with kNotFinite where the logits were not. There may be fewer steps than
  /// asked for, after such an id, an end id or a request. `pages` must have the burst's tokens among its ids.
  std::vector<std::int32_t> run(const Burst& burst, const Pages& pages, const Generation& generation);

  /// Of the latest burst.
  const Chunk& chunk() const { return chunk_; }
  ConstView logits() const { return choice_.logits; }

  /// The next burst then makes its graph or program anew.
  void forget() { key_.reset(); }

  resident::Limits limits;

 private:
  // What a graph or a program has built in.
  struct Key {
    std::array<Index, 6> numbers;
    std::array<float, 3> filters;
    std::uint64_t seed;
    std::array<int, 5> switches;
    const void* workspace;
    bool operator==(const Key&) const = default;
  };

  void lay_out(const Burst& burst, const Pages& pages, const Generation& generation);
  Key key_of(const Burst& burst, const Generation& generation) const;
  StepForm choose_form(const Burst& burst, const Generation& generation);
  void require_tuned(const Burst& burst);
  void upload(const Burst& burst, const Pages& pages);
  void apply_penalties(const Burst& burst, const Pages& pages, std::span<std::int32_t> ids) const;
  void step(const Burst& burst, const RoutingObserver& observer = {});
  Index run_resident(const Burst& burst, const Generation& generation);

  Context& ctx_;
  const Config& config_;
  const Model& model_;
  const Arrays& arrays_;
  const RoutingObserver& observer_;

  Chunk chunk_ = {};
  Choice choice_ = {};
  AdvanceCall advance_ = {};
  std::optional<Key> key_;
  StepForm form_ = StepForm::launches;
  std::optional<Graph> graph_;
  std::optional<resident::Program> program_;
};

}  // namespace ferry
