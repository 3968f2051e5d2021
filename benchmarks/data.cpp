#include "benchmarks/data.hpp"

#include <cmath>
#include <numeric>

#include "benchmarks/device.hpp"
#include "offload/integers.hpp"
#include "offload/numbers.hpp"
#include "offload/text.hpp"

namespace ferry::bench {

std::string format_name(Type type) {
  return type == Type::e4m3 ? "fp8" : type == Type::e2m1x2 ? "mxfp4" : std::string{name_of(type)};
}

double bytes_a_weight(Type type) {
  if (is_gguf(type)) return double(gguf_block(type).bytes) / double(gguf_block(type).values);
  return type == Type::e4m3 ? 1 + 4.0 / 128 / 128 : type == Type::e2m1x2 ? 17.0 / 32 : double(size_of(type));
}

Weights matrix_of(const Weights& stack, Index index) {
  return {stack.values[index], stack.scales ? stack.scales[index] : ConstView{}, stack.block};
}

Weights rows_of(const Weights& matrix, Index first, Index count) {
  if (!matrix.scales) return {matrix.values.slice(0, first, count)};
  const Index block = matrix.block->rows;
  return {matrix.values.slice(0, first, count), matrix.scales.slice(0, first / block, ceil_div(count, block)),
          matrix.block};
}

View Data::take(Type type, Shape shape) {
  constexpr Index kForTheReference = Index{1} << 30;
  const Index bytes = View{nullptr, type, shape}.bytes();
  if (bytes > 1 << 26 && bytes + kForTheReference > ctx.free_memory())
    throw DoesNotFit{fmt::format("its data does not fit on the {}", ctx.info().name)};
  return buffers_.emplace_back(ctx, type, shape);
}

View Data::normal(Type type, Shape shape, float deviation, float mean) {
  const View array = take(type, shape);
  fill(ctx, array, random(), deviation, mean);
  return array;
}

View Data::output(Type type, Shape shape) {
  const View array = take(type, shape);
  fill(ctx, array, 0, 0, NAN);
  return array;
}

View Data::from(const Array& array) {
  const View copy = take(array.type, array.stored_shape());
  reference::upload(ctx, array, copy);
  return copy;
}

Weights Data::weights(Type type, Index count, Index rows, Index columns) {
  const float deviation = 1 / std::sqrt(float(columns));
  if (size_of(type) > 1) return {normal(type, {count, rows, columns}, deviation)};
  if (is_gguf(type)) {  // any two bytes are then a small f16, as a block's scale must be
    const Index bytes = elements_for(type, columns);
    return {{normal(Type::f16, {count, rows, bytes / 2}, deviation).data(), type, {count, rows, bytes}}};
  }
  const bool fp4 = type == Type::e2m1x2;
  const Block block = fp4 ? Block{1, 32} : Block{128, 128};
  const float code_deviation = fp4 ? 2.5f : 100;
  const View values = normal(type, {count, rows, elements_for(type, columns)}, code_deviation);
  const View scales =
      take(fp4 ? Type::e8m0 : Type::f32, {count, ceil_div(rows, block.rows), ceil_div(columns, block.columns)});
  fill(ctx, scales, random(), 0.25f * deviation / code_deviation, deviation / code_deviation);
  return {values, scales, block};
}

Array Data::fetch(const Weights& matrix) const {
  if (const ConstView& blocks = matrix.values; is_gguf(blocks.type())) {
    const Buffer wide{ctx, Type::f32, {blocks.extent(0), values_in(blocks.type(), blocks.extent(1))}};
    return dequantize(ctx, matrix, wide), fetch(View{wide});
  }
  if (!matrix.scales) return fetch(matrix.values);
  return reference::dequantize({fetch(matrix.values), fetch(matrix.scales), *matrix.block});
}

std::vector<double> choose(std::mt19937_64& random, Index count, Index limit) {
  std::vector<double> all(limit);
  std::iota(all.begin(), all.end(), 0);
  for (Index i = 0; i < count; ++i) std::swap(all[i], all[i + random() % (limit - i)]);
  all.resize(count);
  return all;
}

std::vector<Index> sample_of(Index count) {
  if (count < 3) return count == 1 ? std::vector<Index>{0} : std::vector<Index>{0, 1};
  return {0, count / 2, count - 1};
}

}  // namespace ferry::bench
