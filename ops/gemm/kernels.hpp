#pragma once

#include <ferry/view.hpp>

#include "offload/launch.hpp"

namespace ferry {

class Call;

/// All three have a batch dimension.
struct GemmCall {
  double alpha;
  ConstView a, b;
  double beta;
  View c;
};

/// For checked arguments.
void run_gemm(Call& call, GemmCall arguments);

void gemm_omp(const Launch& launch, const GemmCall& call);
/// What the host runs in its place.
void gemm_on_host(const Launch& launch, const GemmCall& call);

}  // namespace ferry
