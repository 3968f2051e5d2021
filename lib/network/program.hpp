// A network at given shapes, as steps that each run one kernel. Every element of a storage is written once.
#pragma once

#include <algorithm>
#include <variant>

#include "lib/network/tensor.hpp"
#include "ops/arithmetic/formula.hpp"
#include "ops/convolution/kernels.hpp"
#include "ops/gather/kernels.hpp"
#include "ops/reduce/kernels.hpp"

namespace ferry::network {

/// What a step does. The comments list its inputs, and its outputs if there are several.
namespace op {

/// The formula's inputs, with the output's shape.
struct Map {
  bool is(std::initializer_list<Term> these) const { return std::ranges::equal(terms, these); }
  bool copies() const { return is({Term::of(0)}); }
  std::vector<Term> terms;
  Type arithmetic;
  Formula formula = Formula::of(terms).value();
};
/// a, b, bias and addend, as in `GemmCall`. Until `flatten_batches`, they have any number of batch dimensions.
struct Product {
  double alpha = 1;
  Activation activation = Activation::identity;
};
/// x, filters, bias and addend.
struct Convolution {
  Slides slides;
  Padding mode;
  bool transposed;
  Activation activation = Activation::identity;
};
struct Pool {
  Pooling pooling;
  Slides slides;
};
struct Resize {
  std::array<Spacing, 3> spacings;
  double cubic;
};
struct Reduce {
  Reduction reduction;
};
/// Gives the mean and the inverse deviation.
struct Moments {
  double eps;
};
/// Of a matrix's rows.
struct Softmax {};
/// x, gain and bias, likewise. Without a bias it is an RMS norm.
struct Norm {
  double eps;
};
/// x and indices, which have the output's shape.
struct Gather {
  int axis;
};
/// Gives the order and a spare array.
struct Sort {
  Index extent;
};
/// What was there, the terms and their order.
struct Scatter {
  Joining joining;
};
/// q, k and v.
struct Attention {
  double scale;
  bool causal = false;
};
/// x, the stages as bytes, and their values.
struct Perceptron {
  Index widest, weight_count;
};
/// The arrays that are read, the weights, and the assignments as bytes. Gives the state and the outputs.
struct Recurrence {
  bool reversed;
};

}  // namespace op

using Operation = std::variant<std::monostate, op::Map, op::Product, op::Convolution, op::Pool, op::Resize, op::Reduce,
                               op::Moments, op::Softmax, op::Norm, op::Gather, op::Sort, op::Scatter, op::Attention,
                               op::Perceptron, op::Recurrence>;

struct Step {
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  /// Whether its kernel takes its operands' strides.
  bool is_legal() const;
  bool has_indices() const { return as<op::Gather>() || as<op::Sort>(); }
  /// `in` and then `out` are `views`. An index out of range sets `fault`.
  void run(const View* views, const Launch& launch, Pass& pass, std::int32_t* fault) const;

  Operation operation;
  std::vector<Tensor> in, out;
};

struct Storage {
  enum Role { scratch, constant, input, output };
  Role role;
  Type type;
  Index size;
  Constant values = {};
  int port = 0;
};

struct Program {
  std::vector<Storage> storages;
  std::vector<Step> steps;
};

/// Where the storage starts at `base`.
View view_at(const Tensor& tensor, void* base);

}  // namespace ferry::network
