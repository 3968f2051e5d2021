#include "lib/quantize/converter.hpp"

#include <ferry/buffer.hpp>

#include <algorithm>
#include <cmath>
#include <exception>

#include "offload/numbers.hpp"
#include "offload/text.hpp"

namespace ferry::quantizer {
namespace {

constexpr Index kValuesAtOnce = 16 << 20, kStripValues = 1 << 16;

Index strip_rows(Index columns) { return ceil_div(kStripValues, columns); }

// Runs `work(first row, rows)` on all cores. Of several failures, that of the first rows is thrown.
void for_strips(Index rows, Index columns, const std::function<void(Index, Index)>& work) {
  const Index step = strip_rows(columns), strips = ceil_div(rows, step);
  std::vector<std::exception_ptr> failures(strips);
#pragma omp parallel for schedule(dynamic) if (strips > 1)
  for (Index strip = 0; strip < strips; ++strip) {
    try {
      work(strip * step, lesser(step, rows - strip * step));
    } catch (...) {
      failures[strip] = std::current_exception();
    }
  }
  for (const std::exception_ptr& failure : failures)
    if (failure) std::rethrow_exception(failure);
}

bool all_finite(std::span<const float> values) {
  std::uint32_t carries = 0;
  for (const float value : values) carries |= (bits_of(value) & kInfinityBits) + (1U << 23);
  return carries >> 31 == 0;
}

Squares compare(const float* original, const float* decoded, Index count) {
  double weights = 0, errors = 0;
#pragma omp simd reduction(+ : weights, errors)
  for (Index i = 0; i < count; ++i) {
    const double miss = decoded[i] - original[i];
    weights += double(original[i]) * original[i];
    errors += miss * miss;
  }
  return {weights, errors};
}

}  // namespace

void Converter::copy(const Item& item, ShardFile& file) {
  const Tensor& tensor = *item.source.values;
  const InputFile source{tensor.file};
  for (Index done = 0; done < tensor.bytes; done += kValuesAtOnce)
    file.append(item.name, source.read_text(tensor.offset + done, lesser(kValuesAtOnce, tensor.bytes - done)));
}

void Converter::read_checked(const StoredRows& rows) {
  values_.resize(greater<std::size_t>(values_.size(), rows.rows * rows.columns));
  for_strips(rows.rows, rows.transposed ? 1 : rows.columns, [&](Index first, Index count) {
    const std::span strip{&values_[first * rows.columns], std::size_t(count * rows.columns)};
    read_values(rows.part(first, count), strip.data());
    if (all_finite(strip)) return;
    const Index at =
        std::find_if(strip.begin(), strip.end(), [](float x) { return !std::isfinite(x); }) - strip.begin();
    fail("{}: tensor {} has {} weight, in row {} and column {}{}", rows.values->file.string(),
         excerpt(rows.values->name), std::isnan(strip[at]) ? "a NaN" : "an infinite",
         rows.first_row + first + at / rows.columns, at % rows.columns,
         rows.values->shape.size() == 3 ? fmt::format(" of matrix {}", rows.matrix) : "");
  });
}

void Converter::keep(const Item& item, const StoredRows& rows, ShardFile& file) {
  codes_.resize(rows.rows * rows.row_bytes());
  read_codes(rows, codes_.data());
  file.append(item.name, bytes_of(codes_));
  if (rows.encoding == Encoding::fp8)
    file.append(item.name + "_scale", bytes_of(read_scales(rows, item.block(fp8_block_))));
  if (rows.encoding != Encoding::mxfp4) return;
  scales_.resize(rows.rows * rows.columns / 32);
  read_scale_codes(rows, scales_.data());
  file.append(item.name + "_scale", bytes_of(scales_));
}

// From values_ to codes_ and scales_.
void Converter::encode(const Item& item, Index rows, std::span<const float> importance) {
  const Index columns = item.source.columns;
  if (item.action == Action::to_bf16) {
    codes_.resize(2 * rows * columns);
    for (Index i = 0; i < rows * columns; ++i) write_activation(Type::bf16, codes_.data(), i, values_[i]);
    return;
  }
  const bool fp4 = item.action == Action::to_mxfp4;
  const Block block = item.block(fp8_block_);
  const auto sized = [](std::vector<std::uint8_t>& memory, Type type, Shape shape) {
    memory.resize(View{nullptr, type, shape}.bytes());
    return View{memory.data(), type, shape};
  };
  const ConstView x{values_.data(), {rows, columns}};
  const ConstView weights = importance.empty() ? ConstView{} : ConstView{importance.data(), {columns}};
  const View codes = sized(codes_, fp4 ? Type::e2m1x2 : Type::e4m3, {rows, fp4 ? columns / 2 : columns});
  const View scales =
      sized(scales_, fp4 ? Type::e8m0 : Type::f32, {ceil_div(rows, block.rows), ceil_div(columns, block.columns)});
  const ScaleRule rule = fp4 ? rule_ : ScaleRule::usual;
  if (!ctx_.device().is_gpu()) return quantize(ctx_, x, codes, scales, block, rule, weights);

  const auto twin = [&](const ConstView& host) { return host ? Buffer{ctx_, host.type(), host.extents()} : Buffer{}; };
  const Buffer device_x = twin(x), device_weights = twin(weights);
  const Buffer device_codes = twin(codes), device_scales = twin(scales);
  ctx_.upload(x, device_x);
  if (weights) ctx_.upload(weights, device_weights);
  quantize(ctx_, device_x, device_codes, device_scales, block, rule, device_weights);
  ctx_.download(device_codes, codes);
  ctx_.download(device_scales, scales);
}

// Decodes codes_ and scales_ again, and compares them with values_.
Squares Converter::measure(const Item& item, Index rows) const {
  const Index columns = item.source.columns;
  const bool fp4 = item.action == Action::to_mxfp4, scaled = item.action != Action::to_bf16;
  const Type type = fp4 ? Type::e2m1x2 : scaled ? Type::e4m3 : Type::bf16;
  const Block block = item.block(fp8_block_);
  const Index across = ceil_div(columns, block.columns), row_bytes = std::ssize(codes_) / rows;
  std::vector<Squares> strips(ceil_div(rows, strip_rows(columns)));
  for_strips(rows, columns, [&](Index first, Index count) {
    std::vector<float> decoded(count * columns);
    decode_numbers(type, &codes_[first * row_bytes], count * columns, decoded.data());
    for (Index n = 0; scaled && n < count; ++n)
      for (Index b = 0, at = (first + n) / block.rows * across; b < across; ++b) {
        const float scale = fp4 ? from_e8m0(scales_[at + b]) : read_activation(Type::f32, scales_.data(), at + b);
        for (Index c = b * block.columns, end = lesser(c + block.columns, columns); c < end; ++c)
          decoded[n * columns + c] *= scale;
      }
    strips[first / strip_rows(columns)] = compare(&values_[first * columns], decoded.data(), count * columns);
  });
  Squares total;
  for (const Squares& strip : strips) total = {total.weights + strip.weights, total.errors + strip.errors};
  if (!std::isfinite(total.errors))
    fail("{}: tensor {} has a weight so large that it would be rounded to infinity", item.source.values->file.string(),
         excerpt(item.source.values->name));
  return total;
}

Squares Converter::convert(const Item& item, std::span<const float> importance, ShardFile& file) {
  Squares total;
  if (item.action == Action::copy) {
    copy(item, file);
    return total;
  }
  // A piece is a whole number of the output's blocks.
  const Index unit = item.encoding() == Encoding::fp8 ? item.block(fp8_block_).rows : 1;
  const Index step = greater<Index>(kValuesAtOnce / item.source.columns / unit, 1) * unit;
  for (StoredRows matrix = item.source; matrix.matrix < item.source.matrix + item.matrices; ++matrix.matrix)
    for (Index first = 0; first < matrix.rows; first += step) {
      const StoredRows piece = matrix.part(first, step);
      read_checked(piece);
      if (item.action == Action::keep) {
        keep(item, piece, file);
        continue;
      }
      encode(item, piece.rows, importance);
      const Squares squares = measure(item, piece.rows);
      total = {total.weights + squares.weights, total.errors + squares.errors};
      file.append(item.name, bytes_of(codes_));
      if (item.action != Action::to_bf16) file.append(item.name + "_scale", bytes_of(scales_));
    }
  return total;
}

}  // namespace ferry::quantizer
