#include "lib/checkpoint/stored.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "offload/files/file.hpp"
#include "offload/numbers.hpp"
#include "offload/text.hpp"
#include "ops/common/gguf_runs.hpp"

namespace ferry {
namespace {

[[noreturn]] void reject_type(const Tensor& tensor, std::string_view expected) {
  fail("{}: tensor {} is {}; expected {}", tensor.file.string(), tensor.name, excerpt(tensor.dtype), expected);
}

void check_shape(const Tensor& tensor, const std::vector<Index>& shape) {
  if (tensor.shape != shape)
    fail("{}: tensor {} has shape {}, but {} makes it {}", tensor.file.string(), tensor.name,
         excerpt(describe(tensor.shape)), tensor.source_of_settings, describe(shape));
}

Index elements(const Tensor& tensor) { return tensor.bytes / size_of(*tensor.type); }

// A scale in a plain byte is a power of two.
Type scale_type(const Tensor& scales) { return scales.type == Type::e2m1x2 ? Type::e8m0 : *scales.type; }

std::vector<float> read_multipliers(const Tensor& tensor, Index first, Index count) {
  const Index size = size_of(*tensor.type);
  std::vector<std::byte> raw(count * size);
  InputFile{tensor.file}.read(tensor.offset + first * size, count * size, raw.data());
  std::vector<float> values(count);
  decode_numbers(scale_type(tensor), raw.data(), count, values.data());
  return values;
}

std::vector<Index> shape_of_scales(std::vector<Index> shape, Block block) {
  shape.end()[-2] = ceil_div(shape.end()[-2], block.rows);
  shape.back() = ceil_div(shape.back(), block.columns);
  return shape;
}

void find_fp8_scales(const TensorIndex& tensors, Block block, const std::vector<Index>& shape, StoredRows& rows) {
  const std::string& name = rows.values->name;
  // Despite its name, weight_scale_inv multiplies.
  const bool plain_name = tensors.find(name + "_scale") && !tensors.find(name + "_scale_inv");
  const Tensor& scales = tensors.at(name + (plain_name ? "_scale" : "_scale_inv"));
  if (!is_wide(scales.type) && scales.type != Type::e8m0 && scales.type != Type::e2m1x2)
    reject_type(scales, "F32, BF16, F16 or F8_E8M0");
  rows.encoding = Encoding::fp8;
  rows.scales = &scales;
  rows.block = block;
  if (plain_name && scales.shape != shape_of_scales(shape, block)) {
    // ModelOpt keeps a dimension for the inside of a block.
    if (const auto blocks = shape_of_scales(shape, block);
        shape.size() == 2 && scales.shape == std::vector<Index>{blocks[0], 1, blocks[1], 1})
      return;
    const std::vector<Index> one_a_row{shape.begin(), shape.end() - 1};
    rows.block = {1, kWhole};
    if (scales.shape == one_a_row || scales.shape == shape_of_scales(shape, rows.block)) return;
    rows.block = {kWhole, kWhole};
    if (shape.size() == 2 && elements(scales) == 1) return;
  }
  check_shape(scales, shape_of_scales(shape, block));
}

void find_fp4_scales(const TensorIndex& tensors, std::vector<Index> shape, StoredRows& rows) {
  const Tensor &values = *rows.values, &scales = tensors.at(values.name + "_scale");
  const bool nvfp4 = scales.type == Type::e4m3;
  if (!nvfp4 && scales.type != Type::e8m0 && scales.type != Type::e2m1x2)
    reject_type(scales, "U8 or F8_E8M0 for MXFP4, or F8_E4M3 for NVFP4");
  rows.encoding = nvfp4 ? Encoding::nvfp4 : Encoding::mxfp4;
  rows.scales = &scales;
  rows.block = {1, nvfp4 ? 16 : 32};
  if (rows.columns % rows.block.columns != 0)
    fail("{}: tensor {} is FP4 in blocks of {}, which do not divide its {} columns", values.file.string(), values.name,
         rows.block.columns, rows.columns);
  const std::vector<Index> scale_shape = shape_of_scales(shape, rows.block);
  shape.back() /= 2;
  check_shape(values, shape);
  check_shape(scales, scale_shape);
  if (!nvfp4) return;
  const Tensor* divisor = tensors.find(values.name + "_global_scale");
  rows.factor = divisor ? divisor : &tensors.at(values.name + "_scale_2");
  if (!is_wide(rows.factor->type)) reject_type(*rows.factor, "F32, BF16 or F16");
  if (elements(*rows.factor) != 1) check_shape(*rows.factor, {shape.begin(), shape.end() - 2});
}

// compressed-tensors packs eight values into an I32, from its low bits up.
void find_int4_scales(const TensorIndex& tensors, const std::vector<Index>& shape, StoredRows& rows) {
  const Tensor &values = *rows.values, &scales = tensors.at(values.name + "_scale");
  if (!is_wide(scales.type)) reject_type(scales, "F32, BF16 or F16");
  const Index groups = scales.shape.empty() ? 1 : greater<Index>(scales.shape.back(), 1), size = rows.columns / groups;
  rows.encoding = Encoding::int4, rows.scales = &scales, rows.block = {1, groups == 1 ? kWhole : size};
  if (rows.columns % 16 != 0 || (groups > 1 && (size < 16 || !std::has_single_bit(std::size_t(size)))))
    fail(
        "{}: tensor {} is INT4 with {} columns in {} groups; expected one of a multiple of 16, or each a power of two "
        "from 16 up",
        values.file.string(), values.name, rows.columns, groups);
  check_shape(values, shape_of_scales(shape, {1, 8}));
  check_shape(scales, shape_of_scales(shape, rows.block));
}

StoredRows find_mxfp4_blocks(const TensorIndex& tensors, const Tensor& blocks, const std::vector<Index>& shape) {
  const Tensor& scales = tensors.at(blocks.name.substr(0, blocks.name.rfind('_')) + "_scales");
  for (const Tensor* tensor : {&blocks, &scales})
    if (tensor->type != Type::e2m1x2) reject_type(*tensor, "U8");
  if (shape.back() % 32 != 0)
    fail("{}: tensor {} is FP4 in blocks of 32, which do not divide its {} columns", blocks.file.string(), blocks.name,
         shape.back());
  std::vector<Index> bytes = shape_of_scales(shape, {1, 32});
  check_shape(scales, bytes);
  bytes.push_back(16);
  check_shape(blocks, bytes);
  return {.values = &blocks,
          .columns = shape.back(),
          .matrix_rows = shape.end()[-2],
          .encoding = Encoding::mxfp4,
          .scales = &scales,
          .block = {1, 32}};
}

void read_transposed(const StoredRows& rows, std::byte* to) {
  const Index size = size_of(*rows.values->type);
  const InputFile file{rows.values->file};
  std::vector<std::byte> column(((rows.rows - 1) * rows.row_step + 1) * size);
  for (Index c = 0; c < rows.columns; ++c) {
    const Index first = (rows.matrix * rows.stored_columns + rows.first_column + c) * rows.matrix_rows + rows.first_row;
    file.read(rows.values->offset + first * size, std::ssize(column), column.data());
    for (Index r = 0; r < rows.rows; ++r)
      std::copy_n(&column[r * rows.row_step * size], size, to + (r * rows.columns + c) * size);
  }
}

// Of a tensor that has a byte for every `each` columns, or `bytes` for each column.
void read_runs(const Tensor& tensor, const StoredRows& rows, Index bytes, Index each, void* to) {
  const Index stride = rows.stored_columns * bytes / each, run = rows.columns * bytes / each;
  const Index start = tensor.offset + rows.stored_row() * stride + rows.first_column * bytes / each;
  const InputFile file{tensor.file};
  if (run == stride && rows.row_step == 1) return file.read(start, rows.rows * run, to);
  for (Index r = 0; r < rows.rows; ++r)
    file.read(start + r * rows.row_step * stride, run, static_cast<std::byte*>(to) + r * run);
}

void decode_gguf(Type type, const std::byte* from, Index count, float* to) {
  const GgufBlock block = gguf_block(type);
  for (Index first = 0; first < count; first += gguf::kRunValues) {
    const gguf::Values values = gguf::read_run(type, from + first / block.values * block.bytes,
                                               unsigned(first % block.values / gguf::kRunValues));
    for (int i = 0; i < gguf::kRunValues; ++i) to[first + i] = values[i];
  }
}

template <Type kType>
void decode_as(const void* from, Index count, float* to) {
  for (Index i = 0; i < count; ++i) to[i] = read_number(kType, from, i);
}

}  // namespace

bool is_wide(std::optional<Type> type) { return type == Type::f32 || type == Type::bf16 || type == Type::f16; }
bool is_fp8(std::optional<Type> type) { return type == Type::e4m3 || type == Type::e4m3_fnuz; }

float value_of_nibble(Encoding encoding, std::uint32_t code) {
  return encoding == Encoding::int4 ? float(int(code) - 8) : from_e2m1(code);
}

StoredRows StoredRows::part(Index first, Index count) const {
  StoredRows some = *this;
  some.first_row += first * row_step;
  some.rows = lesser(count, rows - first);
  return some;
}

StoredRows StoredRows::with_columns(Index first, Index count) const {
  StoredRows some = *this;
  some.first_column += first;
  some.columns = count;
  return some;
}

StoredRows StoredRows::alternate(Index first) const {
  StoredRows some = part(first, rows / 2);
  some.row_step = 2;
  return some;
}

StoredRows StoredRows::transpose() const {
  if (encoding != Encoding::wide) reject_type(*values, "F32, BF16 or F16");
  return {.values = values, .columns = rows, .matrix_rows = columns, .transposed = true};
}

bool StoredRows::keeps_encoding() const {
  if (encoding == Encoding::wide) return true;
  if (encoding == Encoding::fp8) return first_column % 16 == 0;
  if (encoding == Encoding::gguf) return std::gcd(first_column, columns) % gguf_block(*values->type).values == 0;
  return std::gcd(first_column, columns) % (encoding == Encoding::int4 ? 16 : block.columns) == 0;
}

Index StoredRows::row_bytes() const {
  return has_nibbles() ? columns / 2 : elements_for(*values->type, columns) * size_of(*values->type);
}

Block StoredRows::block_or(Block usual) const {
  return {block.rows == kWhole ? usual.rows : block.rows, block.columns == kWhole ? usual.columns : block.columns};
}

bool is_scale_of_activations(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  for (const char* known :
       {"input_scale", "input_scale_2", "input_global_scale", "input_zero_point", "activation_scale", "output_scale",
        "prob_output_scale", "prob_scale", "q_scale", "k_scale", "v_scale", "kv_scale"})
    if (last == known) return true;
  return false;
}

StoredRows find_rows(const TensorIndex& tensors, Block fp8_block, const std::string& name,
                     const std::vector<Index>& shape) {
  const Tensor& tensor = tensors.at(name);
  if (tensor.type && is_gguf(*tensor.type)) {
    check_shape(tensor, shape);
    return {.values = &tensor,
            .columns = shape.back(),
            .matrix_rows = shape.size() > 1 ? shape.end()[-2] : 1,
            .encoding = Encoding::gguf};
  }
  if (name.ends_with("_blocks")) return find_mxfp4_blocks(tensors, tensor, shape);
  const bool fp4 = tensor.type == Type::e2m1x2, int4 = tensor.type == Type::i32 && tensors.find(name + "_scale");
  if (!is_wide(tensor.type) && !((is_fp8(tensor.type) || fp4 || int4) && shape.size() > 1))
    reject_type(tensor, "F32, BF16, F16 or, for a matrix with scales, F8_E4M3, FP4 in U8 or INT4 in I32");
  if (const Tensor* other = tensors.find(name.substr(0, name.rfind('.')) + ".pre_quant_scale"))
    fail("{}: tensor {} rescales a product's input, which Ferry does not do", other->file.string(), other->name);
  StoredRows rows{&tensor, shape.back(), shape.size() > 1 ? shape.end()[-2] : 1};
  if (fp4 || int4) {
    fp4 ? find_fp4_scales(tensors, shape, rows) : find_int4_scales(tensors, shape, rows);
    return rows;
  }
  check_shape(tensor, shape);
  if (is_fp8(tensor.type)) find_fp8_scales(tensors, fp8_block, shape, rows);
  return rows;
}

const Tensor& find_indices(const TensorIndex& tensors, const std::string& name, const std::vector<Index>& shape) {
  const Tensor& tensor = tensors.at(name);
  if (tensor.type != Type::i32 && tensor.type != Type::i64) reject_type(tensor, "I32 or I64");
  return check_shape(tensor, shape), tensor;
}

std::vector<std::int32_t> read_indices(const Tensor& tensor, Index end) {
  const auto read = [&]<class T>(T) {
    std::vector<T> values(elements(tensor));
    InputFile{tensor.file}.read(tensor.offset, tensor.bytes, values.data());
    for (const T value : values)
      if (value < 0 || value >= end)
        fail("{}: tensor {} has the value {}; expected 0 to {}", tensor.file.string(), tensor.name, value, end - 1);
    return std::vector<std::int32_t>(values.begin(), values.end());
  };
  return tensor.type == Type::i32 ? read(std::int32_t{}) : read(std::int64_t{});
}

void read_codes(const StoredRows& rows, void* to) {
  if (rows.transposed) return read_transposed(rows, static_cast<std::byte*>(to));
  if (const Type type = *rows.values->type; is_gguf(type))
    return read_runs(*rows.values, rows, gguf_block(type).bytes, gguf_block(type).values, to);
  read_runs(*rows.values, rows, rows.has_nibbles() ? 1 : size_of(*rows.values->type), rows.has_nibbles() ? 2 : 1, to);
}

void read_scale_codes(const StoredRows& rows, void* to) { read_runs(*rows.scales, rows, 1, 32, to); }

std::vector<float> read_scales(const StoredRows& rows, Block as) {
  const Block block = rows.block;
  const Index across = ceil_div(rows.stored_columns, block.columns), down = ceil_div(rows.matrix_rows, block.rows);
  const Index end_row = rows.first_row + (rows.rows - 1) * rows.row_step + 1;
  const Index first = rows.first_row / block.rows, end = ceil_div(end_row, block.rows);
  std::vector<float> stored =
      read_multipliers(*rows.scales, (rows.matrix * down + first) * across, (end - first) * across);
  if (rows.factor) {
    const float factor = read_multipliers(*rows.factor, elements(*rows.factor) > 1 ? rows.matrix : 0, 1)[0];
    const bool divides = rows.factor->name.ends_with("_global_scale");
    for (float& scale : stored) scale = divides ? scale / factor : scale * factor;
  }
  if (block.rows == as.rows && block.columns == as.columns && rows.columns == rows.stored_columns && rows.row_step == 1)
    return stored;
  std::vector<float> scales;
  for (Index row = rows.first_row; row < end_row; row += as.rows * rows.row_step)
    for (Index column = 0; column < rows.columns; column += as.columns)
      scales.push_back(stored[(row / block.rows - first) * across + (rows.first_column + column) / block.columns]);
  return scales;
}

void read_values(const StoredRows& rows, float* to) {
  const Index together =
      rows.encoding == Encoding::gguf ? gguf_block(*rows.values->type).values : 1 + rows.has_nibbles();
  if (const Index before = rows.first_column % together; before + rows.columns % together > 0) {
    const StoredRows whole_bytes = rows.with_columns(-before, round_up(before + rows.columns, together));
    std::vector<float> values(rows.rows * whole_bytes.columns);
    read_values(whole_bytes, values.data());
    for (Index r = 0; r < rows.rows; ++r)
      std::copy_n(&values[r * whole_bytes.columns + before], rows.columns, to + r * rows.columns);
    return;
  }
  std::vector<std::byte> raw(rows.rows * rows.row_bytes());
  read_codes(rows, raw.data());
  if (rows.encoding != Encoding::int4) decode_numbers(*rows.values->type, raw.data(), rows.rows * rows.columns, to);
  for (Index i = 0; rows.encoding == Encoding::int4 && i < rows.rows * rows.columns; ++i)
    to[i] = value_of_nibble(rows.encoding, std::uint32_t(raw[i / 2]) >> i % 2 * 4 & 15);
  if (!rows.scales) return;
  const Index width = std::gcd(rows.block.columns, rows.first_column);
  const std::vector<float> scales = read_scales(rows, {1, width});
  auto next = scales.begin();
  for (float* row = to; row < to + rows.rows * rows.columns; row += rows.columns)
    for (Index first = 0; first < rows.columns; first += width) {
      const float scale = *next++;
      for (Index c = first, end = lesser(first + width, rows.columns); c < end; ++c) row[c] *= scale;
    }
}

void decode_numbers(Type type, const void* from, Index count, float* to) {
  if (type == Type::f32) return decode_as<Type::f32>(from, count, to);
  if (type == Type::bf16) return decode_as<Type::bf16>(from, count, to);
  if (type == Type::f16) return decode_as<Type::f16>(from, count, to);
  if (is_gguf(type)) return decode_gguf(type, static_cast<const std::byte*>(from), count, to);
  const auto* bytes = static_cast<const std::uint8_t*>(from);
  std::array<float, 256> table{};
  for (int code = 0; code < (type == Type::e2m1x2 ? 16 : 256); ++code) {
    const auto byte = std::uint8_t(code);
    table[code] = type == Type::e2m1x2 ? from_e2m1(byte)
                  : type == Type::e8m0 ? from_e8m0(byte)
                  : type == Type::e4m3 ? from_e4m3(byte)
                                       : from_e4m3_fnuz(byte);
  }
  if (type != Type::e2m1x2) {
    for (Index i = 0; i < count; ++i) to[i] = table[bytes[i]];
    return;
  }
  for (Index i = 0; i < count / 2; ++i) {
    to[2 * i] = table[bytes[i] & 15];
    to[2 * i + 1] = table[bytes[i] >> 4];
  }
}

}  // namespace ferry
