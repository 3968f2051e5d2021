// The benchmarks' own OpenMP kernels.
#pragma once

#include <ferry/context.hpp>

#include <cstdint>

#include "offload/launch.hpp"

namespace ferry::bench {

inline Launch launch_on(const Context& ctx) {
  return {ctx.device().is_gpu(), ctx.device().number(), ctx.info().wave_width, ctx.info().compute_units};
}

/// Fills a contiguous array with near-normal values. With a NaN mean it sets every bit instead.
void fill(Context& ctx, const View& array, std::uint64_t seed, float deviation, float mean);

/// Reads all of a contiguous array, and may write to `sink`, which keeps the reads.
void read_all(Context& ctx, const ConstView& array, const View& sink);

/// Keeps the device's fastest units for f64, f32 or bf16 busy, and returns the floating-point operations that it did.
/// The host runs f32, and counts half of that for f64.
double multiply_adds(const Context& ctx, Type type, const View& sink);

}  // namespace ferry::bench
