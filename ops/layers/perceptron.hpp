// A whole MLP in one launch. A tile of x's rows goes through all the stages in team memory or in a core's caches.
#pragma once

#include "ops/arithmetic/formula.hpp"

namespace ferry {

constexpr Index kWidestPerceptron = 512;

/// A dense layer, or else a formula of each feature. Places are in the call's `values`.
struct PerceptronStage {
  Index inputs, outputs;  ///< Features. But a formula's `inputs` are its own.
  /// Of weights [outputs, inputs + 1], whose last column is the bias; -1 for a formula.
  Index weights;
  Index relu;  ///< Whether that follows a dense layer.
  Formula formula;
  Index vectors[Formula::kInputs];  ///< Of the formula's inputs after the first, with a value for each feature.
};

/// The rows and the pitch of a stage's weights, which are padded with zeros.
inline std::pair<Index, Index> perceptron_layout(const Launch& launch, Index inputs, Index outputs) {
  if (launch.has_teams()) return {round_up(outputs, 16), round_up(inputs + 1, 16)};
  return {round_up(outputs, 4), inputs + 1};
}

struct PerceptronCall {
  ConstView x;  ///< [rows, features] of any type and strides, as `out` is.
  const PerceptronStage* stages;
  Index stage_count, widest, weight_count;
  ConstView values;  ///< f32 or f64, which is the arithmetic.
  View out;
};

/// Whether it can run, and should beat a launch for each layer.
bool perceptron_pays(const Launch& launch, Type real, Index rows, Index widest, Index weight_count);
void perceptron_omp(const Launch& launch, const PerceptronCall& call);
void perceptron_on_host(const Launch& launch, const PerceptronCall& call);

}  // namespace ferry
