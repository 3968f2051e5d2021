#include "lib/model/blocks/dense_mlp.hpp"

#include "lib/model/blocks/block.hpp"

namespace ferry {
namespace {

class DenseMlp final : public LayerBlock {
 public:
  explicit DenseMlp(const Mlp& weights) : weights_(weights) {}

  void forward(Step& step, const Input& x) const override {
    if (weights_.gate.values) step.add_mlp(x, weights_, {}, false);
  }

 private:
  Mlp weights_;
};

}  // namespace

// Ranks share its inner width, in whole blocks of scales if it has such.
Mlp load_mlp(const Module& module, Index inner, const LayerSource& source) {
  const Index hidden = source.model.hidden;
  if (inner == 0) return {};
  const StoredRows down = module.find("down_proj", hidden, inner);
  const Index unit = down.encoding == Encoding::gguf ? gguf_block(*down.values->type).values
                     : inner % 128 == 0              ? 128
                     : inner % 32 == 0               ? 32
                                                     : 1;
  const auto [first, count] = source.placement.share(inner, unit);
  if (count == 0) return {};
  return {module.matrix(module.find("gate_proj", inner, hidden).part(first, count)),
          module.matrix(module.find("up_proj", inner, hidden).part(first, count)),
          module.matrix(down.with_columns(first, count))};
}

std::unique_ptr<LayerBlock> load_block(const DenseMlpConfig& config, const LayerSource& source) {
  return std::make_unique<DenseMlp>(load_mlp((source.module / "mlp").as(Component::dense), config.inner, source));
}

}  // namespace ferry
