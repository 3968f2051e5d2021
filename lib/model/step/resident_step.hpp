// A step as the stages of one persistent kernel.
#pragma once

#include <map>

#include "lib/model/step/step.hpp"
#include "ops/resident/plan.hpp"

namespace ferry {

/// For a model on one site. A norm is left to the products that read it. A block's last product sums over the ranks,
/// and adds to the residual stream if there is only one. What has no stage is an Error that says so.
class ResidentStep final : public Step {
 public:
  ResidentStep(resident::Plan& plan, const Stream& stream, const Chunk& chunk, const Group* group)
      : Step(chunk),
        plan_(plan),
        group_(group),
        stream_(stream),
        residual_(rows(stream.residual)),
        shared_(plan.take(Type::f32, residual_.extents())) {}

  void enter(Index layer, Index site) override;
  Input read(const Norm& norm) override { return {residual_, norm}; }
  void start_streams() override { for_streams_ = {residual_, true}; }
  void join_streams(const HyperConnection& connection) override;
  void add_to_streams() override { for_streams_ = {rows(stream_.delta), false}; }
  Input normed(const View& x, const Norm& norm) override { return {x, norm}; }
  void product(const char* name, const Input& x, const Weights& weights, const View& out,
               Room room = Room::all) override;
  void product_from_the_end(const char* name, const Input& x, const Weights& weights, const View& out,
                            Index urgent) override;
  void add_bias(const View& x, const ConstView& bias) override;
  void attend(const Attention& attention, const std::optional<Indexer>& indexer, const View& selection, const View& out,
              const std::function<void()>& absorb) override;
  void attend(const GroupedHeads& attention, const View& out) override;
  void attend(const PooledHeads& attention, const View& out) override;
  void route(const RouteCall& call) override;
  // Their weights keep memory busy while the others are chosen.
  bool routes_shared_experts() const override { return false; }
  void add_product(const char* name, const View& x, const Weights& weights, const ConstView& bias = {}) override;
  void add_mlp(const Input& x, const Mlp& mlp, const Glu& glu, bool experts_follow) override;
  void add_experts(const Input& x, std::span<const ExpertStack> stacks, const Choices& chosen) override;
  void all_reduce() override;
  void project(const Input& x, const Weights& head, const View& logits) override;
  void sample(const SampleCall& call) override { plan_.sample(call); }

 private:
  View inner(const Shape& shape);
  void add_deferred();
  void gate_and_up(const char* name, const Input& x, const Weights& gate, const Weights& up, const Glu& glu,
                   const View& out, const Choices& chosen = {});
  void end_block(const char* name, resident::ProductArguments product);

  resident::Plan& plan_;
  const Group* group_;
  const Stream& stream_;
  StreamsInput for_streams_;
  const View residual_, shared_;  // the latter is the shared experts' output
  bool has_shared_ = false, has_ended_ = false;
  std::string prefix_;
  std::vector<std::function<void()>> deferred_;  // products that are not urgent
  std::map<std::vector<Index>, View> inners_;    // by their shapes, so that all layers use the same lines of the cache
};

}  // namespace ferry
