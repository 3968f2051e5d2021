// Products that take in the norm before them or the sum after them, where a launch costs as much as a small product.
#pragma once

#include <ferry/linear.hpp>

namespace ferry {

constexpr Index kMostFusedTokens = 8;

/// With a gain, x stands for its RMS norm, which is not rounded. It is NaN if the squares overflow.
struct Fusion {
  explicit operator bool() const { return gain || adds; }

  ConstView gain = {};
  float eps = 0;
  bool adds = false;  ///< Whether the product is added to out.
};

/// Only then may a product be given a fusion.
inline bool has_fusions(const Context& ctx, Index tokens) {
  return ctx.device().is_vulkan() && tokens <= kMostFusedTokens;
}

/// `linear`.
FERRY_API void run_linear(Context& ctx, const ConstView& x, const Weights& weights, const View& out,
                          const Fusion& fusion);

}  // namespace ferry
