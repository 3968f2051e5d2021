#include "ops/common/matrix.hpp"

#include <bit>

#include "offload/alignment.hpp"
#include "offload/call.hpp"
#include "ops/common/gguf_blocks.hpp"

namespace ferry {
namespace {

void check_gguf(Call& call, std::string_view name, const ConstView& values, Shape shape) {
  const Type type = values.type();
  const GgufBlock block = gguf_block(type);
  const int column = shape.rank() - 1, alignment = gguf::alignment_of(type);
  if (shape[column] != kAny) {
    call.require(shape[column] % block.values == 0, "{} is {}, which needs a multiple of {} columns, not {}", name,
                 name_of(type), block.values, shape[column]);
    shape[column] = elements_for(type, shape[column]);
  }
  call.rows(name, values, {type}, shape);
  call.require(values.extent(column) % block.bytes == 0 && values.extent(column) < INT32_MAX,
               "{} is {} with rows of {} bytes; expected a multiple of {}, under 2^31", name, name_of(type),
               values.extent(column), block.bytes);
  auto starts = std::uintptr_t(values.data());
  for (int d = 0; d < column; ++d) starts |= values.extent(d) > 1 ? values.stride(d) : 0;
  call.require(starts % alignment == 0, "{} is {}, whose rows must start on {}-byte boundaries", name, name_of(type),
               alignment);
}

}  // namespace

Index check_table(Call& call, const ConstView& table) {
  if (is_gguf(table.type())) return check_matrix(call, "table", {table}, {kAny, kAny}).columns;
  call.rows("table", table, {Type::f32, Type::bf16, Type::f16}, {kAny, kAny});
  return table.extent(1);
}

Matrix check_matrix(Call& call, std::string_view name, const Weights& weights, Shape shape) {
  const ConstView &values = weights.values, &scales = weights.scales;
  const bool fp4 = values.type() == Type::e2m1x2, fp8 = values.type() == Type::e4m3 || values.type() == Type::e4m3_fnuz;
  const int row = shape.rank() - 2, column = row + 1;
  if (fp4 && shape[column] != kAny) {
    call.require(shape[column] % 32 == 0, "{} is MXFP4, which needs a multiple of 32 columns, not {}", name,
                 shape[column]);
    shape[column] = elements_for(values.type(), shape[column]);
  }
  if (is_gguf(values.type())) {
    check_gguf(call, name, values, shape);
  } else {
    call.rows(name, values, {Type::f32, Type::bf16, Type::f16, Type::e4m3, Type::e4m3_fnuz, Type::e2m1x2}, shape);
  }

  const auto bytes = [&](const ConstView& view, int dimension) {
    return view && dimension >= 0 ? view.stride(dimension) * size_of(view.type()) : 0;
  };
  const Index rows = values.extent(row), columns = values_in(values.type(), values.extent(column));
  const Block block = weights.block.value_or(fp4 ? Block{1, 32} : Block{128, 128});
  if (fp4 || fp8) {
    call.require(!fp4 || (block.rows == 1 && block.columns == 32 && columns % 32 == 0),
                 "{} is MXFP4, which needs blocks of 1 x 32 and a multiple of 32 columns", name);
    call.require(block.rows >= 1 && block.rows <= INT32_MAX && block.columns >= 16 &&
                     std::has_single_bit(std::uint64_t(block.columns)),
                 "{} has blocks of {} x {}; expected 1 to 2^31 - 1 rows, and a power of two from 16 up as columns",
                 name, block.rows, block.columns);
    Shape scale_shape = values.extents();
    scale_shape[row] = ceil_div(rows, block.rows);
    scale_shape[column] = ceil_div(columns, block.columns);
    call.rows(std::string{name} + "'s scales", scales, {fp4 ? Type::e8m0 : Type::f32}, scale_shape);
  } else {
    call.require(!scales, "{} is {}, which takes no scales", name, name_of(values.type()));
  }
  return {.type = values.type(),
          .count = row > 0 ? values.extent(0) : 1,
          .rows = rows,
          .columns = columns,
          .values = static_cast<const std::byte*>(values.data()),
          .matrix_stride = bytes(values, row - 1),
          .row_stride = bytes(values, row),
          .scales = static_cast<const std::byte*>(scales.data()),
          .scale_matrix_stride = bytes(scales, row - 1),
          .scale_row_stride = bytes(scales, row),
          .block = scales ? block : Block{1, 16},
          .aligned = rows_aligned(values)};
}

}  // namespace ferry
