// The side of the seam that libferry_omp links: no architecture has tuned kernels, so none is ever asked.
#include "ops/attention/kernels.hpp"
#include "ops/indexer/kernels.hpp"
#include "ops/linear/kernels.hpp"
#include "ops/moe/kernels.hpp"
#include "ops/norm/kernels.hpp"
#include "ops/resident/kernels.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry::tuned {

constexpr const char* kNone = "this library has no tuned kernels";

std::string_view architectures() { return {}; }
Offer<LinearCall> linear(const Queue&, const LinearCall&) { return {kNone}; }
Offer<RouteCall> route(const Queue&, const RouteCall&) { return {kNone}; }
Offer<ExpertsCall> experts(const Queue&, const ExpertsCall&) { return {kNone}; }
Offer<WeightedSumCall> weighted_sum(const Queue&, const WeightedSumCall&) { return {kNone}; }
Offer<RowsCall> write_rows(const Queue&, const RowsCall&) { return {kNone}; }
Offer<MergeCall> merge_attention(const Queue&, const MergeCall&) { return {kNone}; }
Offer<ScoresCall> index_scores(const Queue&, const ScoresCall&) { return {kNone}; }
Offer<TopKCall> top_k(const Queue&, const TopKCall&) { return {kNone}; }
Offer<MlaCall> mla(const Queue&, const MlaCall&) { return {kNone}; }
Offer<NormCall> norm(const Queue&, const NormCall&) { return {kNone}; }
Offer<SampleCall> sample(const Queue&, const SampleCall&) { return {kNone}; }
Offer<AdvanceCall> advance(const Queue&, const AdvanceCall&) { return {kNone}; }
Offer<ResidentCall> run_resident(const Queue&, const ResidentCall&) { return {kNone}; }

}  // namespace ferry::tuned
