#pragma once

#include <ferry/fused.hpp>

#include "offload/launch.hpp"
#include "offload/pass.hpp"
#include "ops/common/epilogue.hpp"
#include "ops/common/matrix.hpp"
#include "ops/linear/fusion.hpp"

namespace ferry {

/// Experts that follow from a token's id. The router then only weighs them.
struct FixedChoice {
  ConstView table = {};   // [vocabulary, k] i32, contiguous: all of them routed experts
  ConstView tokens = {};  // [tokens] i32
};

struct RouteCall {
  ConstView logits;
  Routing routing;
  View ids, weights;
  FixedChoice fixed = {};
};

/// What some models' experts have besides their matrices.
struct ExpertsEpilogue {
  bool is_plain() const { return !gate_bias && !up_bias && !down_bias && glu.has_only_limit(); }

  ConstView gate_bias = {}, up_bias = {}, down_bias = {};  // [experts, width] f32, with any strides
  Glu glu = {};
};
struct BiasedExperts : Experts, ExpertsEpilogue {};

struct ExpertsCall {
  ConstView x, ids;
  Matrix gate, up, down;
  View out;
  View inner = {};  // if given, [ids, inner] of x's type and contiguous: it gets the input of `down`
  ExpertsEpilogue epilogue = {};
};

struct WeightedSumCall {
  ConstView y, weights, addend;
  View out;
};

/// `route` and `mlp`, with what only the decoder asks of them.
void run_route(Context& ctx, const RouteCall& arguments);
void run_mlp(Context& ctx, const ConstView& x, const Mlp& weights, const Glu& glu, const View& out,
             const Fusion& fusion = {});
/// `experts`, with what only the decoder asks of it.
void run_experts(Context& ctx, const ConstView& x, const ConstView& ids, const BiasedExperts& weights, const View& out,
                 const View& inner = {});
void check_weighted_sum(Call& call, const WeightedSumCall& arguments);

void route_omp(const Launch& launch, const RouteCall& call);
/// False unless it is for the host's loops, with sigmoids, every group kept and up to 1,024 experts.
bool route_on_host(const Launch& launch, const RouteCall& call);
void experts_omp(const Launch& launch, const ExpertsCall& call, Pass& pass);
void weighted_sum_omp(const Launch& launch, const WeightedSumCall& call);
void weighted_sum_on_host(const Launch& launch, const WeightedSumCall& call);

/// out = ids - first, both contiguous: the ids within a stack that starts at that expert.
struct ShiftCall {
  ConstView ids;
  Index first;
  View out;
};

void shift_ids(Context& ctx, const ShiftCall& arguments);
void shift_ids_omp(const Launch& launch, const ShiftCall& call);

FirstUse first_use(const RouteCall& call);
FirstUse first_use(const ExpertsCall& call);
FirstUse first_use(const WeightedSumCall& call);

}  // namespace ferry
