// What a block's forward function calls. `LaunchStep` runs operators, and `ResidentStep` plans a persistent kernel.
#pragma once

#include <ferry/fused.hpp>
#include <ferry/group.hpp>
#include <ferry/pooled.hpp>

#include <functional>
#include <span>

#include "lib/model/probe.hpp"
#include "ops/attention/multi_head.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/resident/room.hpp"
#include "ops/sampling/kernels.hpp"
#include "ops/streams/kernels.hpp"

namespace ferry {

using internal::Choices, resident::Room;

constexpr Index kPageSize = 64;

/// The tokens that go through the model together, as the device knows them.
struct Chunk {
  /// For the caches of this window, which may be 0.
  Batch batch_for(Index window) const {
    return window > 0 && window_table ? Batch{window_table, batch.lengths, batch.starts} : batch;
  }

  Index tokens;
  Batch batch;
  bool selects;                  // whether any token sees more keys than an indexer keeps
  bool keeps_selection = false;  // whether indexers leave their last choice as it is
  ConstView window_table = {};   // the page table of layers with a window, if that differs
  ConstView ids = {};
};

/// A site's arrays between blocks. Each has a row for every token of the largest chunk.
struct Stream {
  View residual, normed;
  View delta;                   // a block's output
  View partial;                 // a rank's part of it, in f32
  View ones;                    // a weight of 1 for each token
  View description;             // on the later sites, a copy of the chunk's
  View streams = {}, mix = {};  // of hyper-connections. `residual` is then their latest join
};

/// What the streams are yet to be given: a block's output, or their start.
struct StreamsInput {
  ConstView y;
  bool start = false;
  ConstView terms = {}, factors = {};  // as in `StreamsCall`
  bool has_addend = true;
};

struct Norm {
  ConstView gain = {};
  float eps = 0;
};

/// The input of products: x, or else its RMS norm.
struct Input {
  ConstView x;
  Norm norm = {};
};

/// Consecutive routed experts on one site, and their arrays there, which have a row for every choice of an expert.
struct ExpertStack {
  Index site, first;
  bool has_all;  // or a part of each
  BiasedExperts weights;
  View ids, factors;  // for copies, if they are made on another site
  View own_ids;       // counted from `first`
  View outputs;
};

/// A rank's rows of the head. All ranks have as many, so the last ones' overlap. A quantised head is not shared.
struct HeadShare {
  HeadShare(const Weights& head, const Group* group) : count(head.values.extent(0)) {
    if (!group || head.scales) return;
    const Index all = count;
    count = lesser(round_up(ceil_div(all, group->size()), 32), all);
    first = lesser(group->rank() * count, all - count), repeated = lesser(group->rank() * count - first, count);
  }

  Index count, first = 0, repeated = 0;  // the last counts the rows that an earlier rank has too
};

/// One chunk's way through the model. Views have a row for each of its tokens, and are on the present site.
class Step {
 public:
  explicit Step(const Chunk& chunk) : chunk_(chunk) {}
  virtual ~Step() = default;

  const Chunk& chunk() const { return chunk_; }
  View rows(const View& array) const { return array.slice(0, 0, chunk_.tokens); }
  /// Of an array with a row for every choice: [tokens, each, ...].
  View choices(const View& array, Index each) const {
    const View used = array.slice(0, 0, chunk_.tokens * each);
    return used.rank() == 1 ? used.reshape({chunk_.tokens, each}) : used.reshape({chunk_.tokens, each, used.extent(1)});
  }

  /// Takes the residual stream to a layer's site. What follows the layers has the number -1.
  virtual void enter(Index layer, Index site) = 0;
  /// The norm of the residual stream, with all that has been added to it.
  virtual Input read(const Norm& norm) = 0;
  /// Hyper-connections. Each stream starts as the residual, which a join replaces. A block's output is added by the mix
  /// that the latest join has left.
  virtual void start_streams() = 0;
  virtual void join_streams(const HyperConnection& connection) = 0;
  virtual void add_to_streams() = 0;
  /// The norm of x, which may replace x.
  virtual Input normed(const View& x, const Norm& norm) = 0;

  /// `linear`; or `batched_linear`, if x and out are [tokens, batches, columns]. `room` matters only
  /// to the resident step.
  virtual void product(const char* name, const Input& x, const Weights& weights, const View& out,
                       Room room = Room::all) = 0;
  /// A product of which only the last so many columns are urgent. The rest may wait until `attend` has chosen its keys.
  virtual void product_from_the_end(const char* name, const Input& x, const Weights& weights, const View& out,
                                    Index /*urgent*/) {
    product(name, x, weights, out);
  }
  virtual void add_bias(const View& x, const ConstView& bias) = 0;
  /// `absorb` writes the start of q. It is called once the work that does not need it is under way.
  /// Without `out`, all of these only add the tokens to the caches.
  virtual void attend(const Attention& attention, const std::optional<Indexer>& indexer, const View& selection,
                      const View& out, const std::function<void()>& absorb) = 0;
  virtual void attend(const GroupedHeads& attention, const View& out) = 0;
  virtual void attend(const PooledHeads& attention, const View& out) = 0;
  virtual void route(const RouteCall& call) = 0;
  /// Whether a shared expert had better be routed to, as one more of the stack, than run as an MLP.
  virtual bool routes_shared_experts() const = 0;

  // This rank's part of a block's output is a product; or else an MLP, experts, or those two in turn.
  virtual void add_product(const char* name, const View& x, const Weights& weights, const ConstView& bias = {}) = 0;
  virtual void add_mlp(const Input& x, const Mlp& mlp, const Glu& glu, bool experts_follow) = 0;
  /// A site has several stacks if one would pass its largest allocation. Those of a second site come last.
  virtual void add_experts(const Input& x, std::span<const ExpertStack> stacks, const Choices& chosen) = 0;
  /// Ends a block: sums its output over the ranks, and adds that to the residual stream.
  virtual void all_reduce() = 0;

  /// The logits, whose rows are padded with room of their own. Ranks share the vocabulary, and each gets all of them.
  virtual void project(const Input& x, const Weights& head, const View& logits) = 0;
  virtual void sample(const SampleCall& call) = 0;

 protected:
  Chunk chunk_;
};

}  // namespace ferry
