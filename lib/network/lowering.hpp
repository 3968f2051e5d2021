// From ONNX's nodes to a program's steps.
#pragma once

#include "lib/network/builder.hpp"

namespace ferry::network {

/// An input whose values decide the plan, as a shape does, has at most this many.
constexpr Index kMostPlanValues = 64;

/// Throws one Error with all that Ferry cannot run in the model, or another if its graph is malformed. Gives, for each
/// input, whether its values decide the plan.
std::vector<bool> check_model(const Model& model);

/// Gives the outputs. The model has been checked. Errors name the node.
std::vector<Tensor> lower(Builder& builder, const Model& model, std::span<const Tensor> inputs);

}  // namespace ferry::network
