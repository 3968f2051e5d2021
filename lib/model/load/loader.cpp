#include "lib/model/load/loader.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "offload/call.hpp"
#include "offload/context_state.hpp"
#include "offload/files/file.hpp"
#include "offload/numbers.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

constexpr Index kPieceValues = 8 << 20;

// No kernel reads NVFP4 or INT4, but each of their codes is an e4m3 number too.
Type device_type(const StoredRows& rows, Type activations) {
  if (!rows.keeps_encoding()) return activations;
  if (rows.needs_widening()) return Type::e4m3;
  return rows.is_quantized() || activations == Type::f32 ? *rows.values->type : activations;
}

bool held_alike(const StoredRows& a, const StoredRows& b, Type activations) {
  return a.encoding == b.encoding && device_type(a, activations) == device_type(b, activations);
}

bool all_held_like(std::span<const StoredRows> parts, const StoredRows& one, Type activations) {
  return std::ranges::all_of(parts, [&](const StoredRows& part) { return held_alike(part, one, activations); });
}

// From the back, so that the packed codes may lie at the front of the same array.
void widen_to_e4m3(Encoding encoding, std::uint8_t* codes, Index count) {
  std::array<std::uint8_t, 16> table{};
  for (std::uint32_t code = 0; code < 16; ++code) table[code] = to_e4m3(value_of_nibble(encoding, code));
  for (Index i = count; i-- > 0;) codes[i] = table[codes[i / 2] >> i % 2 * 4 & 15];
}

// Most numbers that are not finite reach the logits, where `generate` names them. Those that would not are refused
// here.
[[noreturn]] void reject_values(const Tensor& tensor) {
  fail("{}: tensor {} has a value that is not finite", tensor.file.string(), tensor.name);
}

// Products may read these codes as numbers.
void check_codes(const Tensor& tensor, const std::uint8_t* codes, const View& to) {
  const auto has = [&](int code) { return std::memchr(codes, code, to.size()) != nullptr; };
  if (to.type() == Type::e4m3        ? has(0x7F) || has(0xFF)
      : to.type() == Type::e4m3_fnuz ? has(0x80)
                                     : to.type() == Type::e8m0 && has(0xFF))
    reject_values(tensor);
}

}  // namespace

Loader::Loader(const TensorIndex& tensors, Block fp8_block, Arena& arena, std::function<void(Index)> advance)
    : tensors_(&tensors), block_(fp8_block), arena_(arena), advance_(std::move(advance)) {}

Loader::Loader(RandomTensors& tensors, Arena& arena, std::function<void(Index)> advance)
    : random_(&tensors), arena_(arena), advance_(std::move(advance)) {}

StoredRows Loader::find(const std::string& name, const std::vector<Index>& shape, Role role) {
  if (random_) return random_->find(name, shape, role);
  const StoredRows rows = find_rows(*tensors_, block_, name, shape);
  for (const Tensor* tensor : {rows.values, rows.scales, rows.factor, tensors_->find(name + "_shape")})
    if (tensor) found_.emplace(tensor, role);
  if (loading() && role.chooses() && !std::ranges::all_of(read(rows), [](float x) { return std::isfinite(x); }))
    reject_values(*rows.values);
  return rows;
}

std::vector<float> Loader::read(const StoredRows& rows) const {
  std::vector<float> values(rows.rows * rows.columns);
  read_values(rows, values.data());
  return values;
}

std::uint8_t* Loader::staging_for(const View& to) {
  staging_.resize(greater<std::size_t>(staging_.size(), to.bytes()));
  return staging_.data();
}

void Loader::upload(const View& to) {
  arena_.context()->upload({staging_.data(), to.type(), to.extents()}, to);
  if (advance_) advance_(to.bytes());
}

void Loader::store(std::span<const float> values, const View& to) {
  void* staging = staging_for(to);
  for (Index i = 0; i < std::ssize(values); ++i) write_number(to.type(), staging, i, values[i]);
  upload(to);
}

// A synthetic row is a run from a random start.
ConstView Loader::indices(const std::string& name, Index rows, Index columns, Index end) {
  const Tensor* tensor = random_ ? nullptr : &find_indices(*tensors_, name, {rows, columns});
  if (tensor) found_.emplace(tensor, Role{Component::router, Form::table});
  const View table = arena_.take(Type::i32, {rows, columns});
  if (!arena_.context()) return table;
  std::vector<std::int32_t> values = tensor ? read_indices(*tensor, end) : std::vector<std::int32_t>(rows * columns);
  for (Index i = 0; !tensor && i < rows * columns; ++i)
    values[i] = std::int32_t(((i / columns * 0x9E3779B1 >> 16) + i % columns) % end);
  std::memcpy(staging_for(table), values.data(), table.bytes());
  return upload(table), table;
}

ConstView Loader::constant(const std::vector<float>& values, Type type) {
  View& array = constants_[{type, values}];
  if (array) return array;
  array = arena_.take(type, {std::ssize(values)});
  if (arena_.context()) store(values, array);
  return array;
}

// A quantised tensor's codes keep their values if `to` is narrow too.
void Loader::copy(const StoredRows& rows, const View& to) {
  const Index step = greater<Index>(kPieceValues / rows.columns, 1);
  for (Index done = 0; done < rows.rows; done += step) {
    const StoredRows piece = rows.part(done, step);
    const View target = to.slice(0, done, piece.rows);
    if (to.type() != device_type(rows, Type::f32) || !rows.keeps_encoding()) {
      store(read(piece), target);
      continue;
    }
    read_codes(piece, staging_for(target));
    if (rows.needs_widening()) widen_to_e4m3(rows.encoding, staging_.data(), target.size());
    check_codes(*rows.values, staging_.data(), target);
    upload(target);
  }
  // The page cache would hold the weights a second time, in the same memory.
  if (Call::state_of(*arena_.context(), "load").backend->is_integrated())
    InputFile{rows.values->file}.drop_from_cache();
}

void Loader::copy_scales(const StoredRows& rows, Block block, const View& to) {
  if (to.type() == Type::f32) return store(read_scales(rows, block), to);
  read_scale_codes(rows, staging_for(to));
  check_codes(*rows.scales, staging_.data(), to);
  upload(to);
}

// The largest block that straddles none of the parts' own. The up half of a fused matrix may start within a block.
Block Loader::common_block(std::span<const StoredRows> parts) const {
  Block common{0, 0};
  for (const StoredRows& part : parts) {
    const Block own = part.block_or(block_);
    common = {std::gcd(common.rows, std::gcd(own.rows, part.first_row)),
              std::gcd(common.columns, std::gcd(own.columns, part.first_column))};
  }
  return common;
}

std::pair<View, View> Loader::take(const StoredRows& like, Type type, Shape shape, Block block) {
  const int column = shape.rank() - 1;
  Shape scale_shape = shape;
  scale_shape[column - 1] = ceil_div(shape[column - 1], block.rows);
  scale_shape[column] = ceil_div(shape[column], block.columns);
  shape[column] = elements_for(type, shape[column]);
  const View values = arena_.take(type, shape);
  const View scales =
      is_wide(type) || is_gguf(type) ? View{} : arena_.take(is_fp8(type) ? Type::f32 : Type::e8m0, scale_shape);
  if (random_ && arena_.context()) {
    random_->fill(*arena_.context(), like, values, scales);
    if (advance_) advance_(values.bytes() + (scales ? scales.bytes() : 0));
  }
  return {values, scales};
}

View Loader::load_wide(std::span<const StoredRows> parts, Type type) {
  const View values = take(parts[0], type, {std::ssize(parts), parts[0].rows, parts[0].columns}).first;
  for (Index i = 0; loading() && i < std::ssize(parts); ++i) copy(parts[i], values[i]);
  return values;
}

// Whole rows of blocks, which follow each other in one tensor.
bool Loader::can_map(std::span<const StoredRows> parts) const {
  if (random_ || !arena_.can_map() || parts[0].encoding != Encoding::gguf) return false;
  Index next = parts[0].stored_row();
  return std::ranges::all_of(parts, [&](const StoredRows& part) {
    return part.values == parts[0].values && part.columns == part.stored_columns && part.row_step == 1 &&
           part.stored_row() == std::exchange(next, next + part.rows);
  });
}

ConstView Loader::map(std::span<const StoredRows> parts) {
  const StoredRows& first = parts[0];
  const Tensor& tensor = *first.values;
  return arena_.map(tensor.file, tensor.offset + first.stored_row() * first.row_bytes(), *tensor.type,
                    {std::ssize(parts), first.rows, elements_for(*tensor.type, first.columns)}, advance_);
}

Weights Loader::load(std::span<const StoredRows> parts, Type type) {
  if (can_map(parts)) return {map(parts)};
  if (!all_held_like(parts, parts[0], type)) return {load_wide(parts, type)};
  if (!parts[0].scales || !parts[0].keeps_encoding()) return {load_wide(parts, device_type(parts[0], type))};

  const Block block = common_block(parts);
  const auto [values, scales] =
      take(parts[0], device_type(parts[0], type), {std::ssize(parts), parts[0].rows, parts[0].columns}, block);
  for (Index i = 0; loading() && i < std::ssize(parts); ++i) {
    copy(parts[i], values[i]);
    copy_scales(parts[i], block, scales[i]);
  }
  return {values, scales, block};
}

Index Loader::most_in_an_array(std::span<const StoredRows> parts, Type type) const {
  const Type held = all_held_like(parts, parts[0], type) ? device_type(parts[0], type) : type;
  const View one{nullptr, held, {parts[0].rows, elements_for(held, parts[0].columns)}};
  return arena_.largest_array() / greater<Index>(one.bytes(), 1);
}

bool Loader::can_append(std::span<const StoredRows> parts, const StoredRows& more, Type type) const {
  if (can_map(parts) || !all_held_like(parts, more, type)) return false;
  if (!more.scales) return true;
  const Block block = common_block(parts), own = common_block({&more, 1});
  return own.rows % block.rows == 0 && own.columns % block.columns == 0;
}

// Scales get shorter blocks where a part does not start on a whole one.
Weights Loader::join_alike(std::span<const StoredRows> parts, Type type) {
  Block block = common_block(parts);
  Index rows = 0;
  for (const StoredRows& part : parts) {
    block.rows = std::gcd(block.rows, rows);
    rows += part.rows;
  }
  const auto [values, scales] = take(parts[0], type, {rows, parts[0].columns}, block);
  for (Index i = 0, first = 0; loading() && i < std::ssize(parts); first += parts[i++].rows) {
    copy(parts[i], values.slice(0, first, parts[i].rows));
    if (scales) copy_scales(parts[i], block, scales.slice(0, first / block.rows, ceil_div(parts[i].rows, block.rows)));
  }
  return {values, scales, block};
}

ConstView Loader::join_row(std::initializer_list<StoredRows> parts, Type type) {
  Index columns = 0;
  for (const StoredRows& part : parts) columns += part.columns;
  const View row = take(*parts.begin(), type, {1, columns}).first;
  for (Index first = 0; const StoredRows& part : parts)
    if (loading()) copy(part, row.slice(1, std::exchange(first, first + part.columns), part.columns));
  return row[0];
}

std::vector<Weights> Loader::join(std::span<const StoredRows> parts, Type type) {
  std::vector<Weights> matrices;
  for (auto first = parts.begin(), end = first; first != parts.end(); first = end) {
    if (can_map({first, 1})) {
      matrices.push_back({map({end++, 1})[0]});
      continue;
    }
    while (end != parts.end() && held_alike(*end, *first, type)) ++end;
    matrices.push_back(join_alike({first, end}, device_type(*first, type)));
  }
  return matrices;
}

}  // namespace ferry
