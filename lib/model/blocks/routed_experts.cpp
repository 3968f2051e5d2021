#include "lib/model/blocks/routed_experts.hpp"

#include <utility>

#include "lib/model/blocks/block.hpp"
#include "lib/model/blocks/stored_experts.hpp"

namespace ferry {
namespace {

// Ranks share every expert's inner width, so that all are as busy whichever are chosen. Where that does not divide,
// each has some of the routed ones whole. A single shared expert is the last of the stack where it can be. Several are
// stored as one wide MLP, and stay one.
class RoutedExperts final : public LayerBlock {
 public:
  RoutedExperts(const RoutedExpertsConfig& config, const LayerSource& source)
      : c_(config), hidden_(source.model.hidden) {
    const Module block = experts_module(source.module), router = block.as(Component::router);
    const Module shared = (block / "shared_experts").as(Component::shared);
    const char* name = router.has("router.weight")         ? "router"
                       : router.has("router.layer.weight") ? "router.layer"
                                                           : "gate";
    // Trained biases differ by less than bf16 can tell, so the router is never rounded.
    router_ = router.exact_matrix(name, c_.count, hidden_);
    if (c_.biases) router_bias_ = (router / name).bias("bias", c_.count, Type::f32);
    if (c_.by_token) {
      table_ = router.loader.indices(router.prefix + "gate.tid2eid", source.model.vocabulary, c_.a_token, c_.count);
    } else if (c_.routing.scoring != Scoring::softmax) {
      c_.routing.bias = router.bias("gate.e_score_correction_bias", c_.count, Type::f32);
    }
    if (!source.placement.without_experts) load_stacks(source, shared);
    if (experts.shared == 0) shared_ = load_mlp(shared, c_.shared * c_.inner, source);
  }

  void allocate(Allocator& allocator, Index site) override {
    const Index n = allocator.capacity.chunk, most = n * (c_.a_token + (c_.shared == 1));
    const auto ids = [&](Index where) { return allocator.scratch(where, "experts", Type::i32, {most}); };
    const auto factors = [&](Index where) { return allocator.scratch(where, "factors", Type::f32, {most}); };
    logits_ = allocator.scratch(site, "router", Type::f32, {n, round_up(c_.count, 8)}).slice(1, 0, c_.count);
    choices = {.experts = ids(site), .weights = factors(site)};
    for (ExpertStack& stack : stacks_) {
      stack.ids = ids(stack.site), stack.factors = factors(stack.site);
      stack.own_ids = allocator.scratch(stack.site, "own experts", Type::i32, {most});
      stack.outputs = allocator.scratch(stack.site, "experts' outputs", allocator.type, {most, hidden_});
    }
  }

  void forward(Step& step, const Input& x) const override {
    Routing routing = c_.routing;
    routing.shared = step.routes_shared_experts() ? experts.shared : 0;
    const Index each = c_.a_token + routing.shared;
    const Choices chosen{.experts = step.choices(choices.experts, each),
                         .weights = step.choices(choices.weights, each)};
    const bool has_mlp = shared_.gate.values && routing.shared == 0;
    step.product("router", x, router_, step.rows(logits_), has_mlp ? Room::some : Room::all);
    if (router_bias_) step.add_bias(step.rows(logits_), router_bias_);
    step.route({step.rows(logits_), routing, chosen.experts, chosen.weights, {table_, step.chunk().ids}});
    if (has_mlp) step.add_mlp(x, shared_, c_.glu, true);
    step.add_experts(x, stacks_, chosen);
  }

 private:
  void load_stacks(const LayerSource& source, const Module& shared) {
    const Placement& placement = source.placement;
    StoredExperts all{c_, source.module, hidden_, {0, placement.in_group ? c_.count : 0}};
    const bool is_cut = placement.in_group && all.cut(placement);
    Run own = is_cut ? Run{0, c_.count} : placement.share(c_.count);
    if (source.site != placement.last_site && placement.kept_experts < own.count)
      own.count = placement.kept_experts, experts.spilled = c_.count - own.count;
    experts.own = own.count;
    Index bytes = 0;
    const auto add = [&](Index site, Index first, const StoredExperts& stored, const Arena& arena) {
      bytes -= arena.bytes();
      for (const BiasedExperts& stack : stored.load())
        stacks_.push_back(
            {site, std::exchange(first, first + stack.gate.values.extent(0)), own.count == c_.count, stack});
      bytes += arena.bytes();
    };
    if (own.count > 0) {
      StoredExperts stored = is_cut ? std::move(all) : StoredExperts{c_, source.module, hidden_, own};
      experts.shared =
          c_.shared == 1 && experts.spilled == 0 && (is_cut || !placement.in_group) && stored.append_if_alike(shared);
      add(source.site, own.first, stored, source.module.loader.arena());
    }
    if (experts.spilled > 0)
      add(placement.last_site, own.count, {c_, source.last_site, hidden_, {own.count, experts.spilled}},
          source.last_site.loader.arena());
    experts.bytes_each = bytes / greater<Index>(experts.own + experts.spilled + experts.shared, 1);
    if (experts.shared == 0) return;
    const auto last = [&](const Weights& stack) {
      const Index place = stack.values.extent(0) - 1;
      return Weights{stack.values[place], stack.scales ? stack.scales[place] : ConstView{}, stack.block};
    };
    const Experts& stack = stacks_.back().weights;
    shared_ = {last(stack.gate), last(stack.up), last(stack.down)};
  }

  RoutedExpertsConfig c_;
  Index hidden_;
  Weights router_;
  ConstView router_bias_, table_;
  Mlp shared_;
  std::vector<ExpertStack> stacks_;
  View logits_;
};

}  // namespace

std::unique_ptr<LayerBlock> load_block(const RoutedExpertsConfig& config, const LayerSource& source) {
  return std::make_unique<RoutedExperts>(config, source);
}

}  // namespace ferry
