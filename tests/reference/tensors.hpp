// The operators on arrays of any rank. Optional arrays may be empty.
#pragma once

#include <ferry/arithmetic.hpp>
#include <ferry/convolution.hpp>
#include <ferry/reduce.hpp>

#include "tests/reference/array.hpp"

namespace ferry::reference {

/// The subscripts of an element, by its number.
Shape subscripts(const Shape& shape, Index number);
/// The reverse, for an array that is broadcast.
Index number_of(const Shape& shape, const Shape& subscripts);

Bounded unary(Unary operation, const Array& x);
Bounded binary(Binary operation, const Array& a, const Array& b, const Shape& out);
Bounded reduce_over(Reduction reduction, const Array& x, const Shape& out);
/// `indices` has x's rank.
Array gather(const Array& x, int axis, const Array& indices, const Shape& out);
Array scatter_add(const Array& x, int axis, const Array& indices, Array out);

Bounded group_norm(const Array& x, Index groups, const Array& gain, const Array& bias, double eps);
Bounded batch_norm(const Array& x, const Array& mean, const Array& variance, const Array& gain, const Array& bias,
                   double eps);

/// Windows have no zeros that stand for defaults.
Bounded convolve(const Array& x, const Array& filters, const Array& bias, const Window& window, Activation activation,
                 const Shape& out, bool transposed);
Bounded pool(Pooling pooling, const Array& x, const Window& window, const Shape& out);
Bounded resize(Interpolation interpolation, const Array& x, const Shape& out);

}  // namespace ferry::reference
