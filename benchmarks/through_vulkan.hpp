// What takes the place of the benchmarks' own kernels on Vulkan. Its ceilings are the rates of Ferry's own products.
#pragma once

#include <ferry/context.hpp>

namespace ferry::bench {

/// Of f32, in the sink that those products write.
constexpr Index kVulkanSink = Index{4096} * 4096;

void fill_on_vulkan(Context& ctx, const View& array, std::uint64_t seed, float deviation, float mean);
/// The arrays of these two hold bf16.
void read_on_vulkan(Context& ctx, const ConstView& array, const View& sink);
/// Gives its floating-point operations. For any type but bf16, x is f32, which takes no matrix instructions.
double multiply_on_vulkan(Context& ctx, Type type, const ConstView& array, const View& sink);

}  // namespace ferry::bench
