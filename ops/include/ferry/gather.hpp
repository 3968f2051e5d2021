// Indexing along one axis of arrays of any rank and strides. Axes count from 0 at the slowest dimension.
//
// Indices are i32 or i64, and count from 0; a negative one counts from the end. They either have one dimension, which
// lies along the axis, or the rank of the other arrays, with extents of 1 that repeat.
#pragma once

#include <ferry/context.hpp>

namespace ferry {

/// out[.., j, ..] = x[.., indices[.., j, ..], ..]. An index out of range gives 0.
///
/// x, out  of one type: f64, f32, bf16, i32, i64 or boolean. Their extents differ only along the axis.
///
/// Needs no workspace.
FERRY_API void gather(Context& ctx, ConstView x, Index axis, ConstView indices, View out);

/// out[.., indices[.., j, ..], ..] += x[.., j, ..]. An index out of range adds nothing.
///
/// x, out  of one type: f64, f32, bf16, i32 or i64. Their extents differ only along the axis, and are below 2^31 there.
///
/// Terms are added in the order of j, in fp64 (u = 2^-53) or in 64-bit integers, and rounded once. So every run and
/// device gives the same bits. With n terms, out's own among them, the error is at most n * u times the sum of their
/// magnitudes, before that rounding. Needs 16 bytes of workspace for each index.
FERRY_API void scatter_add(Context& ctx, ConstView x, Index axis, ConstView indices, View out);

}  // namespace ferry
