// One chunk of tokens through the model, as calls of operators.
#pragma once

#include <ferry/decoder.hpp>
#include <ferry/fused.hpp>

#include "lib/model/probe.hpp"
#include "lib/model/spread.hpp"
#include "lib/model/weights.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry {

namespace resident {
class Plan;
struct Ending;
}  // namespace resident

constexpr Index kPageSize = 64;

/// Whether a token that sees this many keys sees more than the indexer keeps.
inline bool selects_keys(const Config& config, Index keys) {
  return config.indexer_keys > 0 && keys > config.indexer_keys;
}

/// A device that only stands in for a GPU has no waves.
inline Type activation_type(const DecoderOptions& options, const Context& first) {
  return options.type.value_or(first.info().wave_width > 1 ? Type::bf16 : Type::f32);
}

/// The sizes that a model's working memory is made for.
struct Capacity {
  Index chunk;    // tokens in one pass
  Index longest;  // tokens in one sequence
  Index pages;
};

/// A chunk's description, on the device.
struct Chunk {
  Index tokens;
  Batch batch;
  bool selects;  // whether any token sees more keys than the indexer keeps
};

/// How a chunk's next ids are drawn, and where they go.
struct Choice {
  SampleCall draw() const { return {logits, sampling, counters, ids, true}; }

  Sampling sampling;
  ConstView counters;
  View logits, ids;
};

/// Is given what `route` chose in each layer with experts, on the device. That includes shared experts in the stack.
using RoutingObserver = std::function<void(Index layer, Context& ctx, const ConstView& ids)>;

/// Its calls hand rows to one another in its own arrays: the residual stream, the final hidden states, and the MTP
/// layer's input, which is a normed embedding beside a normed hidden state. Those are on the first site, whose context
/// each call is given.
class Model {
 public:
  // Each has a row for every token of the largest chunk.
  struct Activations {
    View residual, normed, delta, joined;
    View from_input, from_query_latent, absorbed, attended, values;
    View indexer_weights, selection;
    View expert_ids, expert_weights, expert_outputs;  // these have a row for every choice of an expert
    View router_logits, stack_ids;                    // for experts that are not all in one stack
    View ones;                                        // a weight of 1 for each token
    View partial;                                     // a rank's part of `delta`, in f32
    View description;                                 // on the later sites, a copy of the chunk's
  };

  Model(const Config& config, ModelWeights weights, const DecoderOptions& options, Capacity capacity,
        const Spread& spread, std::span<Arena> arenas);

  /// Starts the residual stream.
  void embed(Context& ctx, const ConstView& ids) const;
  /// Takes the stream through the layers, which adds the chunk to the caches. Gives the final hidden states. With an
  /// MTP layer, they become part of its input.
  ConstView forward(Context& ctx, const Chunk& chunk, const RoutingObserver& observer = {}) const;
  /// Draws from those states. The ids start the stream again, and become part of the MTP layer's input.
  void choose(Context& ctx, const Choice& choice) const;

  /// `forward` and `choose` as the stages of a resident step. Without an `ending` it stops at the ids, and
  /// `follow_resident` does the rest.
  void plan_resident(resident::Plan& plan, const Chunk& chunk, const Choice& choice,
                     const resident::Ending* ending) const;
  void follow_resident(Context& ctx, const ConstView& ids) const;

  /// The halves of the MTP layer's input.
  void embed_for_mtp(Context& ctx, const ConstView& ids) const;
  View mtp_states(Index tokens) const {
    return activations().joined.slice(0, 0, tokens).slice(1, config_.hidden, config_.hidden);
  }
  /// Takes that input as far as the MTP layer's caches.
  void fill_mtp(Context& ctx, const Chunk& chunk) const;
  /// As `forward`, through the MTP layer. After the `first` draft it may keep the selection of keys.
  void draft(Context& ctx, Chunk chunk, bool first) const;

  /// The first layer as far as its MLP: adds the attention's output to `residual`, and gives the MLP's input.
  void run_up_to_mlp(Context& ctx, const Chunk& chunk, const View& residual, const View& normed) const;

  Type type() const { return type_; }
  const Weights& head() const { return weights_.head; }
  const ConstView& table() const { return weights_.embedding; }
  const Activations& activations(Index site = 0) const { return activations_[site]; }
  const Spread& spread() const { return spread_; }
  /// Whether anything is on another site or rank.
  bool is_spread() const { return is_spread_; }

  /// The MTP layer follows the others.
  std::size_t layers() const { return caches_.size(); }
  const LayerWeights& layer(std::size_t index) const {
    return index < weights_.layers.size() ? weights_.layers[index] : mtp().layer;
  }
  Index cache_bytes(std::size_t index) const { return caches_[index].latent.bytes() + caches_[index].indexer.bytes(); }

  /// The arrays in which a layer chooses keys and experts.
  using Choices = internal::Choices;
  Choices choices(std::size_t index) const;

  /// What lib/model/probe.hpp sets.
  mutable struct {
    std::vector<Choices> kept;
    internal::Steering steer;
  } probe;

 private:
  class Layer;
  class Pass;
  class ResidentPass;

  struct Caches {
    View latent, indexer;  // under ordinary attention, keys and values
  };

  Activations take_activations(Arena& arena, Type type, Capacity capacity, Index sequences) const;
  Embedding embedding(Index tokens) const;
  const MtpWeights& mtp() const { return *weights_.mtp; }  // NOLINT(bugprone-unchecked-optional-access): drafts need it

  const Config& config_;
  const Spread& spread_;
  ModelWeights weights_;
  Type type_;
  float latent_norm_eps_;
  bool hadamard_, is_spread_;
  std::vector<Caches> caches_;  // the MTP layer's come last
  std::vector<Activations> activations_;
};

}  // namespace ferry
