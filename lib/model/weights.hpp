#pragma once

#include <ferry/fused.hpp>

#include <vector>

#include "lib/checkpoint/config.hpp"
#include "lib/model/loader.hpp"
#include "lib/model/placement.hpp"

namespace ferry {

/// Matrices that take one input are joined, one under the other, which saves launches. Ordinary attention has only
/// `from_input`, with queries, keys and values, and `out`.
struct AttentionWeights {
  std::vector<Weights> from_input;         // the query latent (or the queries), the latent, the indexer's key
  std::vector<Weights> from_query_latent;  // the queries, the indexer's queries
  ConstView query_gain, latent_gain;
  Weights key_up;    // [heads, latent rank, plain width]: transposed, as it is applied to the queries
  Weights value_up;  // [heads, value width, latent rank]
  Weights out;
  ConstView frequencies;
};

struct IndexerWeights {
  Weights head_weights;
  ConstView key_gain, key_bias;
};

/// What a layer lacks is left absent.
struct LayerWeights {
  ConstView attention_gain, mlp_gain;
  AttentionWeights attention;
  IndexerWeights indexer;
  Mlp mlp;  // the dense one, or shared experts that are not in `experts`
  Weights router;
  ConstView router_bias;
  Experts experts;
  Index shared_in_stack = 0;  // the shared experts that follow the routed ones in `experts`

  Index site = 0;
  Run own_experts = {};               // the routed ones in `experts`
  Experts spilled_experts;            // the rest of them, on the last site
  Index bytes = 0, expert_bytes = 0;  // of all that is on its site, and of one routed expert
};

/// The layer for multi-token prediction, which shares the embedding and the head.
struct MtpWeights {
  ConstView embedding_gain, state_gain, final_gain;
  Weights projection;
  LayerWeights layer;
};

struct ModelWeights {
  ConstView embedding, final_gain;
  Weights head;
  std::vector<LayerWeights> layers;
  std::optional<MtpWeights> mtp = {};
  Index heads = 0, key_heads = 0;  // of this rank
};

/// Of two tied matrices, a checkpoint may have either.
std::string embedding_name(const Config& config, const TensorIndex& tensors);

/// There is a loader for each site. `type` is that of the activations.
ModelWeights load_weights(std::span<Loader> loaders, const Config& config, const Placement& placement, Type type,
                          bool with_mtp);

/// For calibration, which takes a model in parts, with f32 activations. The first gives a model of that one layer,
/// without an indexer or any MLP. The second gives one expert, or else the dense or shared MLP.
ModelWeights load_up_to_mlp(Loader& loader, const Config& config, Index layer);
Mlp load_one_mlp(Loader& loader, const Config& config, Index layer, std::optional<Index> expert);

}  // namespace ferry
