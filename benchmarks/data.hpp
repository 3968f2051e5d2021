#pragma once

#include <ferry/buffer.hpp>

#include <algorithm>
#include <deque>
#include <random>

#include "tests/reference/transfer.hpp"

namespace ferry::bench {

using reference::Array;

/// Thrown where a case's data would not fit on the device.
struct DoesNotFit : Error {
  using Error::Error;
};

/// The name of a weight format in a case's name, and its bytes for each weight.
std::string format_name(Type type);
double bytes_a_weight(Type type);

/// Matrix `index` of a stack, or some rows of a matrix from a block's edge on.
Weights matrix_of(const Weights& stack, Index index);
Weights rows_of(const Weights& matrix, Index first, Index count);

/// Owns a case's arrays, all of them seeded.
class Data {
 public:
  explicit Data(Context& ctx, Kernels kernels = Kernels::automatic) : ctx(ctx), kernels(kernels) {}

  /// Near-normal values, made on the device.
  View normal(Type type, Shape shape, float deviation = 1, float mean = 0);
  /// Full of NaN, or of -1.
  View output(Type type, Shape shape);
  View from(const Array& array);
  /// A stack [count, rows, columns] of a size that keeps a product near 1.
  Weights weights(Type type, Index count, Index rows, Index columns);

  /// Any other object that is to last as long.
  template <class T, class... Arguments>
  T& keep(Arguments&&... arguments) {
    return *static_cast<T*>(kept_.emplace_back(std::make_shared<T>(std::forward<Arguments>(arguments)...)).get());
  }

  Array fetch(const ConstView& view) const { return reference::download(ctx, view); }
  /// One matrix, with its scales applied.
  Array fetch(const Weights& matrix) const;

  /// Whether an operator has rounded its input to FP8, which changes its error bound.
  bool used_fp8_activations() const { return std::ranges::any_of(ctx.kernels_run(), &KernelUse::fp8_activations); }

  Context& ctx;
  const Kernels kernels;  ///< Those that are timed, for a check that switches between them and the portable ones.
  std::mt19937_64 random{1};

 private:
  View take(Type type, Shape shape);
  std::deque<Buffer> buffers_;
  std::vector<std::shared_ptr<void>> kept_;
};

/// `count` distinct numbers below `limit`, in random order.
std::vector<double> choose(std::mt19937_64& random, Index count, Index limit);

/// The first, the middle and the last of `count`: the rows of an output that are checked.
std::vector<Index> sample_of(Index count);

}  // namespace ferry::bench
