// Operators on grids of one to three spatial dimensions, written `...` below. They agree with PyTorch's.
//
// All arrays of a call have one type: f64, f32 or bf16. Strides are free, so channels may lie first or last in memory.
// Arithmetic is fp64 for f64 (u = 2^-53), and otherwise fp32 (u = 2^-24). Error bounds bar overflow and underflow, and
// hold before any rounding to bf16.
#pragma once

#include <ferry/context.hpp>
#include <ferry/elementwise.hpp>

#include <array>

namespace ferry {

/// What lies beyond the ends of a b c d.
enum class Padding {
  zeros,
  reflect,    ///< c b | a b c d | c b
  circular,   ///< c d | a b c d | a b
  replicate,  ///< a a | a b c d | d d
};

/// How a window moves. Each list has an entry for each spatial dimension, slowest first, and any more are ignored.
/// Zero is every default, and no entry exceeds 2^31 in size. Along a dimension, tap t of output o is at
///
///     o * stride + t * dilation - padding
///
/// and there are (extent + 2 * padding + extra - dilation * (size - 1) - 1) / stride + 1 outputs.
struct Window {
  std::array<Index, 3> size = {};      ///< For `pool`. Filters have their own.
  std::array<Index, 3> stride = {};    ///< 0 stands for 1, and in `pool` for the size.
  std::array<Index, 3> padding = {};   ///< At both ends.
  std::array<Index, 3> dilation = {};  ///< 0 stands for 1.
  std::array<Index, 3> extra = {};     ///< More padding at the far end; or less, if negative.
  Index groups = 0;                    ///< Of channels, which do not mix. 0 stands for 1.
  Padding mode = Padding::zeros;       ///< For `convolve`.
};

/// out[n, f, o] = activation(bias[f] + the sum over the taps t and the channels c of f's group of
/// filters[f, c, t] * x[n, c, the place of tap t]). As in all networks, the filters are not flipped.
///
/// x        [batch, channels, ...].
/// filters  [filters, channels / groups, ...].
/// bias     [filters]; optional.
/// out      [batch, filters, ...]. It must not overlap an input.
///
/// With k terms in a sum, and s the sum of their magnitudes, the error is at most (k + 12) * 3u * s. Needs workspace
/// for the filters in the arithmetic's type. A GPU uses up to 16 MiB more, to split a long sum in a fixed order.
FERRY_API void convolve(Context& ctx, ConstView x, ConstView filters, ConstView bias, const Window& window,
                        Activation activation, View out);

/// The transpose of `convolve` with zeros as padding: each x[n, c, i] adds filters[c, f, t] times itself to out[n, f]
/// at i * stride + t * dilation - padding. The bias and the activation follow.
///
/// filters  [channels, filters / groups, ...].
/// out      [batch, filters, ...], with the extents (extent - 1) * stride - 2 * padding + dilation * (size - 1) + 1 +
///          extra. So `extra` is PyTorch's output_padding.
///
/// The rest is as in `convolve`.
FERRY_API void convolve_transposed(Context& ctx, ConstView x, ConstView filters, ConstView bias, const Window& window,
                                   Activation activation, View out);

enum class Pooling {
  max,                ///< NaN if any is. Of no element it is -infinity.
  mean,               ///< Of the taps that lie within x.
  mean_with_padding,  ///< Padding counts as zeros. This is PyTorch's default.
};

/// out[n, c, o] = the pooling of x[n, c] over the taps of o.
///
/// x, out  [batch, channels, ...]. They must not overlap. Where the windows leave a rest of x uncovered, out may have
///         one more entry, whose window is cut short: PyTorch's ceil_mode.
///
/// A mean's error is at most (taps + 8) * u times the mean of the magnitudes. Needs no workspace.
FERRY_API void pool(Context& ctx, Pooling pooling, ConstView x, const Window& window, View out);

/// Where output o of m lies among n inputs. Beyond the ends, the last value repeats.
enum class Interpolation {
  nearest,         ///< At floor(o * n / m).
  linear_cells,    ///< At (o + 1/2) * n / m - 1/2: values belong to the centres of cells.
  linear_corners,  ///< At o * (n - 1) / (m - 1): PyTorch's align_corners.
  cubic_cells,     ///< Keys' cubic, with a = -3/4.
  cubic_corners,
};

/// Interpolates x onto out's grid.
///
/// x, out  [batch, channels, ...]. They must not overlap.
///
/// With n as x's longest side, the error is at most 256u + n * 2^-48 times the largest magnitude in x. Needs no
/// workspace.
FERRY_API void resize(Context& ctx, Interpolation interpolation, ConstView x, View out);

}  // namespace ferry
