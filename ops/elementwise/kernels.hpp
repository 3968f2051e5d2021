#pragma once

#include <ferry/elementwise.hpp>

#include "offload/launch.hpp"
#include "ops/common/epilogue.hpp"

namespace ferry {

struct SwigluCall {
  ConstView gate, up;
  View out;
  Glu glu = {};
};

struct BiasCall {
  ConstView x, bias;
  Activation activation;
  View out;
};

void swiglu_omp(const Launch& launch, const ConstView& gate, const ConstView& up, const View& out, Glu glu = {});
void bias_activate_omp(const Launch& launch, const ConstView& x, const ConstView& bias, Activation activation,
                       const View& out);
void embed_omp(const Launch& launch, const ConstView& table, const ConstView& ids, const View& out);

// What the host runs in their place, given `Launch::isa`.
void swiglu_on_host(const Launch& launch, const ConstView& gate, const ConstView& up, const View& out, Glu glu);
void bias_activate_on_host(const Launch& launch, const ConstView& x, const ConstView& bias, Activation activation,
                           const View& out);
void embed_on_host(const Launch& launch, const ConstView& table, const ConstView& ids, const View& out);

}  // namespace ferry
