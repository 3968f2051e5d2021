// The small cases of the first-use check: one function for the arguments of each tuned operator.
#pragma once

#include "offload/first_use.hpp"

namespace ferry {

struct AdvanceCall;
struct ExpertsCall;
struct LinearCall;
struct MergeCall;
struct MlaCall;
struct NormCall;
struct ResidentCall;
struct RouteCall;
struct RowsCall;
struct SampleCall;
struct ScoresCall;
struct TopKCall;
struct WeightedSumCall;

FirstUse first_use(const AdvanceCall& call);
FirstUse first_use(const ExpertsCall& call);
FirstUse first_use(const LinearCall& call);
FirstUse first_use(const MergeCall& call);
FirstUse first_use(const MlaCall& call);
FirstUse first_use(const NormCall& call);
FirstUse first_use(const ResidentCall& call);
FirstUse first_use(const RouteCall& call);
FirstUse first_use(const RowsCall& call);
FirstUse first_use(const SampleCall& call);
FirstUse first_use(const ScoresCall& call);
FirstUse first_use(const TopKCall& call);
FirstUse first_use(const WeightedSumCall& call);

}  // namespace ferry
