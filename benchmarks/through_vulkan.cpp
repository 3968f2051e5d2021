#include "benchmarks/through_vulkan.hpp"

#include <ferry/buffer.hpp>
#include <ferry/linear.hpp>

#include "benchmarks/device.hpp"

namespace ferry::bench {
namespace {

constexpr Index kColumns = 4096;

ConstView as_rows(const ConstView& array) { return array.reshape({array.size() / kColumns, kColumns}); }

}  // namespace

void fill_on_vulkan(Context& ctx, const View& array, std::uint64_t seed, float deviation, float mean) {
  Context host{Device::host()};
  const Buffer values{host, array.type(), array.extents()};
  fill(host, values, seed, deviation, mean);
  ctx.upload(values, array);
}

void read_on_vulkan(Context& ctx, const ConstView& array, const View& sink) {
  const ConstView rows = as_rows(array);
  linear(ctx, rows.slice(0, 0, 1), {rows}, sink.slice(0, 0, rows.extent(0)).reshape({1, rows.extent(0)}));
}

double multiply_on_vulkan(Context& ctx, Type type, const ConstView& array, const View& sink) {
  const Index size = lesser(as_rows(array).extent(0), kColumns);
  const ConstView rows = as_rows(array).slice(0, 0, size);
  const ConstView x = type == Type::bf16 ? rows : ConstView{rows.data(), Type::f32, {size / 2, kColumns}};
  const View out = sink.slice(0, 0, x.extent(0) * size).reshape({x.extent(0), size});
  linear(ctx, x, {rows}, out);
  return 2.0 * double(out.size() * kColumns);
}

}  // namespace ferry::bench
