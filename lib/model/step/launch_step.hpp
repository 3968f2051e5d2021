// A step as calls of operators, which a graph may capture.
#pragma once

#include "lib/model/spread.hpp"
#include "lib/model/step/step.hpp"

namespace ferry {

/// Is given what `route` chose in each layer with experts, on the device. That includes shared experts in the stack.
using RoutingObserver = std::function<void(Index layer, Context& ctx, const ConstView& ids)>;

/// It starts on the first site. A block's output waits for the next norm, which adds it in the same launch.
class LaunchStep final : public Step {
 public:
  /// There is a stream for each site.
  LaunchStep(const Spread& spread, std::span<const Stream> streams, const Chunk& chunk)
      : Step(chunk), spread_(spread), streams_(streams), given_(chunk) {}

  void enter(Index layer, Index site) override;
  Input read(const Norm& norm) override;
  /// x as an array. `read` and `normed` may leave their norm to the products.
  ConstView written_out(const Input& x);
  /// `read`, which also writes the norm of its result by `second_gain`.
  Input read_twice(const Norm& norm, const ConstView& second_gain, const View& second_out);
  void start_streams() override;
  void join_streams(const HyperConnection& connection) override { update_streams(connection); }
  void add_to_streams() override;
  /// What is given to the streams waits for this, which joins them in the same pass if there is a connection.
  void update_streams(const std::optional<HyperConnection>& connection = {});
  Input normed(const View& x, const Norm& norm) override;
  void product(const char* name, const Input& x, const Weights& weights, const View& out,
               Room room = Room::all) override;
  void add_bias(const View& x, const ConstView& bias) override;
  void attend(const Attention& attention, const std::optional<Indexer>& indexer, const View& selection, const View& out,
              const std::function<void()>& absorb) override;
  void attend(const GroupedHeads& attention, const View& out) override;
  void attend(const PooledHeads& attention, const View& out) override;
  void route(const RouteCall& call) override;
  bool routes_shared_experts() const override { return true; }
  void add_product(const char* name, const View& x, const Weights& weights, const ConstView& bias = {}) override;
  void add_mlp(const Input& x, const Mlp& mlp, const Glu& glu, bool experts_follow) override;
  void add_experts(const Input& x, std::span<const ExpertStack> stacks, const Choices& chosen) override;
  void all_reduce() override;
  void project(const Input& x, const Weights& head, const View& logits) override;
  void sample(const SampleCall& call) override;

  RoutingObserver on_routing;
  internal::Steering steer;
  bool may_fuse = false;  ///< Whether products take in norms and sums, on a device that has such.

 private:
  Context& ctx() const { return spread_.context(site_); }
  const Stream& stream() const { return streams_[site_]; }
  View delta() const { return rows(stream().delta); }
  View part() const { return spread_.group() ? rows(stream().partial) : delta(); }
  bool fuses() const { return may_fuse && has_fusions(ctx(), chunk_.tokens); }
  bool adds_in_place() const { return fuses() && !spread_.group() && !stream().streams; }
  View run_stack(const ExpertStack& stack, const ConstView& x, const View& ids) const;
  void sum_experts();
  void clear(const View& rows);

  const Spread& spread_;
  std::span<const Stream> streams_;
  Chunk given_;  // on the first site
  Index layer_ = -1, site_ = 0;
  bool written_ = false;    // whether `part`, or after `all_reduce` `delta`, has an output
  View outputs_, factors_;  // of experts that are yet to be added to it
  StreamsInput for_streams_;
  View selection_;  // the latest that an indexer made
  Index selection_site_ = 0;
};

}  // namespace ferry
