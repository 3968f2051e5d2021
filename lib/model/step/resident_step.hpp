// A step as the stages of one persistent kernel.
#pragma once

#include <map>

#include "lib/model/step/step.hpp"
#include "ops/resident/plan.hpp"

namespace ferry {

/// For a model on one site and one rank. A norm is left to the products that read it, and a block's last product adds
/// to the residual stream. What has no stage is an Error that says so.
class ResidentStep final : public Step {
 public:
  ResidentStep(resident::Plan& plan, const Stream& stream, const Chunk& chunk)
      : Step(chunk), plan_(plan), residual_(rows(stream.residual)), delta_(rows(stream.delta)) {}

  void enter(Index layer, Index site) override;
  Input read(const Norm& norm) override { return {residual_, norm}; }
  Input normed(const View& x, const Norm& norm) override { return {x, norm}; }
  void product(const char* name, const Input& x, const Weights& weights, const View& out, bool small = false) override;
  void add_bias(const View& x, const ConstView& bias) override;
  void attend(const Attention& attention, const std::optional<Indexer>& indexer, const View& selection, const View& out,
              const std::function<void()>& absorb) override;
  void attend(const GroupedHeads& attention, const View& out) override;
  void route(const View& logits, const Routing& routing, const Choices& chosen) override;
  // Their weights keep memory busy while the others are chosen.
  bool routes_shared_experts() const override { return false; }
  void add_product(const char* name, const View& x, const Weights& weights, const ConstView& bias = {}) override;
  void add_mlp(const Input& x, const Mlp& mlp, bool experts_follow) override;
  void add_experts(const Input& x, std::span<const ExpertStack> stacks, const Choices& chosen) override;
  void all_reduce() override {}
  void sample(const SampleCall& call) override { plan_.sample(call); }

 private:
  View inner(const Shape& shape);

  resident::Plan& plan_;
  const View residual_, delta_;
  View addend_;  // of the experts that follow
  std::string prefix_;
  std::map<std::vector<Index>, View> inners_;  // by their shapes, so that all layers use the same lines of the cache
};

}  // namespace ferry
