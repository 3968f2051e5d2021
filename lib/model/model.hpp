// The layers of a model, with what comes before and after them.
#pragma once

#include "lib/model/layer.hpp"
#include "lib/model/step/launch_step.hpp"

namespace ferry {

namespace resident {
class Plan;
struct Ending;
}  // namespace resident

/// A device that only stands in for a GPU has no waves.
inline Type activation_type(const DecoderOptions& options, const Context& first) {
  return options.type.value_or(first.info().wave_width > 1 ? Type::bf16 : Type::f32);
}

/// Of two tied matrices, a checkpoint may have either.
std::string embedding_name(const Config& config, const TensorIndex& tensors);

/// How a chunk's next ids are drawn, and where they go.
struct Choice {
  SampleCall draw() const { return {logits, sampling, counters, ids, true, each}; }

  Sampling sampling;
  ConstView counters;
  View logits, ids;
  const Filters* each = nullptr;  // see SampleCall
};

/// The arrays of a resident step that makes its own drafts. See resident::Acceptance.
struct Drafting {
  View tokens, lengths, counters;
  const Filters* each;  // of the sequences
  ConstView numbers;    // their rows of `pending`, or -1
  View pending;         // see DecoderArrays
};

/// Its calls hand rows to one another in its own arrays: the residual stream, the final hidden states, and the MTP
/// layer's input, which is a normed embedding beside a normed hidden state, or each stream of one. Those are on the
/// first site.
class Model {
 public:
  /// Loads the weights. There is a loader for each site.
  Model(const Config& config, const DecoderOptions& options, const Placement& placement, std::span<Loader> loaders,
        Type type);
  /// Takes its other arrays, in place of any that it had. It can then run.
  void allocate(const Spread& spread, std::span<Arena> arenas, const Capacity& capacity);

  /// Starts the residual stream.
  void embed(const ConstView& ids) const;
  /// Takes the stream through the layers, which adds the chunk to the caches and leaves its `states`. With an MTP
  /// layer, they become part of its input.
  void forward(const Chunk& chunk, const RoutingObserver& observer = {}) const;
  View states(Index tokens) const { return streams_[0].normed.slice(0, 0, tokens); }
  /// Draws from those states. The ids start the stream again, and become part of the MTP layer's input.
  void choose(const Choice& choice) const;

  /// `forward` and `choose` as the stages of a resident step. Without an `ending` it stops at the ids, and
  /// `follow_resident` does the rest.
  void plan_resident(resident::Plan& plan, const Chunk& chunk, const Choice& choice,
                     const resident::Ending* ending) const;
  void follow_resident(const ConstView& ids) const;
  /// A resident step that first drafts all but each sequence's first token of the chunk, and last keeps those that were
  /// right. `start_drafting` comes before its launch.
  void plan_drafting(resident::Plan& plan, const Chunk& chunk, const Choice& choice, const Drafting& drafting,
                     resident::Ending ending) const;
  void start_drafting(const Drafting& drafting) const;

  /// The halves of the MTP layer's input.
  void embed_for_mtp(const ConstView& ids) const;
  View mtp_states(Index tokens) const {
    return mtp_.input.slice(0, 0, tokens).slice(1, config_.hidden, config_.streams() * config_.hidden);
  }
  /// Takes that input as far as the MTP layer's caches.
  void fill_mtp(const Chunk& chunk) const;
  /// As `forward`, through the MTP layer. After the `first` draft it may keep the selection of keys.
  void draft(const Chunk& chunk, bool first) const;

  Type type() const { return type_; }
  const Weights& head() const { return head_; }
  const ConstView& table() const { return table_; }
  /// What blocks share. A site with no layer has none of it.
  Index scratch_bytes() const { return scratch_bytes_; }
  const Spread& spread() const { return *spread_; }
  const std::vector<Cache>& caches() const { return caches_; }
  bool has_several_sites() const;
  /// The MTP layer follows the others.
  const std::vector<Layer>& layers() const { return layers_; }

  mutable internal::Steering steer;

 private:
  /// What the layer for multi-token prediction has besides its blocks. It shares the embedding and the head.
  struct Mtp {
    ConstView embedding_gain, state_gain;
    Residual exit;
    Weights projection, of_streams = {};  // with the latter, the former is of the embedding alone
    View input = {};
  };

  Context& ctx() const { return spread_->context(0); }
  View residual(Index tokens) const { return streams_[0].residual.slice(0, 0, tokens); }
  Mtp load_mtp(Loader& loader) const;
  LaunchStep launches(const Chunk& chunk) const;
  void start_mtp(Step& step, const View& residual) const;
  void leave(LaunchStep& step, const Residual& exit) const;
  void write_mtp_caches(Step& step) const;
  Chunk draft_chunk(Chunk chunk, bool first) const;
  void plan_mtp_input(resident::Plan& plan, const ConstView& ids, const View& residual, const View& states,
                      const ConstView& final_gain) const;
  void run_layers(Step& step) const;
  void sample(Step& step, const Input& states, const Choice& choice) const;

  const Config& config_;
  Type type_;
  ConstView table_;
  Residual exit_;
  Weights head_;
  std::vector<Layer> layers_;
  Mtp mtp_;
  const Spread* spread_ = nullptr;
  std::vector<Stream> streams_;
  std::vector<Cache> caches_;
  Index scratch_bytes_ = 0;
};

}  // namespace ferry
