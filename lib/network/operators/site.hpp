// One node while it is turned into steps, and the table of ONNX's operators.
#pragma once

#include "lib/network/builder.hpp"
#include "offload/text.hpp"

namespace ferry::network {

struct Site {
  bool has(std::size_t input) const { return input < in.size() && in[input]; }
  /// Throw Error if it is absent, or not of a floating-point type and at least that rank.
  const Tensor& operator[](std::size_t input) const;
  const Tensor& real(std::size_t input, int least_rank = 0) const;
  /// An input that must have the first one's type.
  Tensor alike(std::size_t input) const;

  bool has(std::string_view attribute) const { return node.attributes.contains(attribute); }
  const Attribute& attribute(std::string_view name) const;
  Index integer(std::string_view name, std::optional<Index> otherwise = std::nullopt) const;
  double number(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, const char* otherwise) const;
  /// An attribute, or the input that newer opsets have in its place. Empty if it is absent.
  std::vector<Index> integers(std::string_view name, std::size_t input = SIZE_MAX) const;
  /// The one value of an input.
  Tensor single(std::size_t input) const;

  Builder& b;
  const Model& model;
  const Node& node;
  std::vector<Tensor> in;
  std::vector<Tensor> more = {};  ///< The outputs after the first.
};

/// From 0, where a negative one counts from the end. Throws Error unless it is below `rank`.
int axis_of(Index axis, int rank);
/// A bit for each.
unsigned axes_of(std::span<const Index> axes, int rank);
constexpr unsigned axes_from(int axis) { return ~0U << axis; }

struct Operator {
  std::string_view name;
  Tensor (*lower)(Site& site);
  int inputs = 1, outputs = 1;  ///< The most.
  /// Those that it knows. `name=a|b` lists the values that it takes.
  std::string_view attributes = "";
  unsigned needs_values = 0;  ///< A bit for each input whose values decide the plan.
};

constexpr int kManyPorts = INT32_MAX;

// A file of this folder has each.
std::span<const Operator> elementwise_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> reducing_operators();
std::span<const Operator> product_operators();
std::span<const Operator> grid_operators();
std::span<const Operator> recurrent_operators();

}  // namespace ferry::network
