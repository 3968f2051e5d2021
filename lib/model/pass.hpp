// One chunk's way through the layers.
#pragma once

#include "lib/model/layer.hpp"

namespace ferry {

/// It is on one site at a time, starting on the first. Between calls, `normed` is the next block's input.
class Model::Pass {
 public:
  Pass(const Model& model, Context& ctx, const Chunk& chunk);

  /// From the embeddings in `residual`.
  void start();
  /// From the MTP layer's input.
  Layer start_mtp();
  Layer layer(std::size_t index) const { return {model_, index, chunk_}; }

  void fill_caches(const Layer& layer) const;
  void attend(const Layer& layer) const;
  /// Ends with the norm that follows: the `next` layer's, on that one's site; or else by `final_gain` on the first,
  /// with the MTP layer's norm too.
  void feed_forward(const Layer& layer, const LayerWeights* next, const ConstView& final_gain,
                    const std::function<void(Context&, const ConstView& ids)>& on_routing = {});

  View residual, normed;

 private:
  Context& ctx() const { return site_ == 0 ? first_ : model_.spread_.context(site_); }
  const Activations& arrays() const { return model_.activations(site_); }
  View rows(const View& activation) const { return activation.slice(0, 0, chunk_.tokens); }
  View delta() const { return rows(arrays().delta); }
  /// Where a block's output goes, until `join` makes `delta` of it.
  View part() const { return model_.spread_.group() ? rows(arrays().partial) : delta(); }
  bool steer(const Layer& layer, const Choices& made) const {
    return model_.probe.steer && model_.probe.steer(layer.index, made);
  }
  void join(bool written) const;
  bool add_split_experts(const Layer& layer, bool written) const;
  void apply_stack(const Layer& layer, Index site, const Experts& stack, Index first_expert) const;
  void go_to(Index site, std::initializer_list<View Activations::*> carried);

  const Model& model_;
  const Config& c_;
  Context& first_;
  const Chunk& given_;
  Chunk chunk_;
  Index site_ = 0;
};

}  // namespace ferry
