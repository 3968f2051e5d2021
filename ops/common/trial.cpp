#include "ops/common/trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "offload/integers.hpp"
#include "offload/numbers.hpp"
#include "offload/text.hpp"
#include "ops/common/gguf_units.hpp"

namespace ferry {
namespace {

void compare_rows(std::string_view what, const std::vector<float>& portable, const std::vector<float>& tuned,
                  std::size_t width, float tolerance) {
  for (std::size_t start = 0; start < portable.size(); start += width) {
    float largest = 0;
    for (std::size_t i = start; i < start + width; ++i)
      if (std::isfinite(portable[i])) largest = std::max(largest, std::abs(portable[i]));
    for (std::size_t i = start; i < start + width; ++i)
      if (tuned[i] != portable[i] && !(std::abs(tuned[i] - portable[i]) <= tolerance * largest))
        fail("for {}, it gives {} in row {}, column {}, where the portable kernel gives {}", what, tuned[i],
             start / width, i - start, portable[i]);
  }
}

}  // namespace

View Trial::upload(Type type, const Shape& shape, const void* host) {
  const View device = buffers_.emplace_back(ctx_, type, shape);
  ctx_.upload({host, type, shape}, device);
  return device;
}

View Trial::generate(Type type, const Shape& shape, const std::function<std::uint32_t()>& code) {
  std::vector<std::byte> host(View{nullptr, type, shape}.bytes());
  for (std::size_t at = 0; at < host.size(); at += size_of(type)) {
    const std::uint64_t little_endian = code();
    std::memcpy(&host[at], &little_endian, size_of(type));
  }
  return upload(type, shape, host.data());
}

View Trial::random(Type type, const Shape& shape, float low, float high) {
  return generate(type, shape, [&]() -> std::uint32_t {
    const float value = low + (high - low) * float(bits_() >> 8) * 0x1p-24f;
    return type == Type::f32 ? bits_of(value) : type == Type::bf16 ? to_bf16(value) : to_f16(value);
  });
}

View Trial::integers(const Shape& shape, const std::vector<std::int32_t>& values) {
  return upload(Type::i32, shape, values.data());
}

Weights Trial::weights(const Matrix& like, Shape shape) {
  const int row = shape.rank() - 2, column = row + 1;
  const float size = 2 / std::sqrt(float(shape[column]));
  if (is_gguf(like.type)) {
    const gguf::Units units = gguf::units_for(like.type, size / 2);
    shape[column] = elements_for(like.type, shape[column]);
    Index place = 0;
    return {generate(like.type, shape, [&]() -> std::uint32_t {
      const Index own = place++ % gguf_block(like.type).bytes - units.first;
      return own >= 0 && own < units.count ? units.bytes >> 8 * own : bits_();
    })};
  }
  Shape blocks = shape;
  blocks[row] = ceil_div(shape[row], like.block.rows);
  blocks[column] = ceil_div(shape[column], like.block.columns);
  if (like.type == Type::e2m1x2) {
    shape[column] /= 2;
    const std::uint32_t least = 127 + std::ilogb(size) - 3;
    return {generate(like.type, shape, std::ref(bits_)),
            generate(Type::e8m0, blocks, [&] { return least + bits_() % 4; })};
  }
  if (like.type != Type::e4m3 && like.type != Type::e4m3_fnuz) return {random(like.type, shape, -size, size)};
  // Every code but NaN, since the two dialects disagree most about minus zero and the largest ones.
  const auto code = [&] {
    const std::uint32_t byte = bits_() & 0xFF;
    return (like.type == Type::e4m3 ? (byte & 0x7F) == 0x7F : byte == 0x80) ? 0 : byte;
  };
  return {generate(like.type, shape, code), random(Type::f32, blocks, size / 400, size / 100), like.block};
}

std::vector<float> Trial::download(const View& view) {
  std::vector<float> values(view.size());
  if (view.type() == Type::f32) {
    ctx_.download(view, {values.data(), view.type(), view.extents()});
  } else if (view.type() == Type::i32) {
    std::vector<std::int32_t> numbers(view.size());
    ctx_.download(view, {numbers.data(), view.type(), view.extents()});
    std::ranges::transform(numbers, values.begin(), [](std::int32_t number) { return float(number); });
  } else {
    std::vector<std::uint16_t> codes(view.size());
    ctx_.download(view, {codes.data(), view.type(), view.extents()});
    std::ranges::transform(codes, values.begin(), from_bf16);
  }
  return values;
}

View Trial::choices(const Shape& shape) {
  std::vector<std::int32_t> all(View{nullptr, Type::i32, shape}.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = i % 11 == 4 ? -1 : std::int32_t(i % 2);
  return integers(shape, all);
}

Trial::Sequences Trial::sequences(const ConstView& like, Index width, std::int32_t keys) {
  constexpr Index kPage = 16;
  const Index each = ceil_div(keys, kPage), slots = 2 * each * kPage;
  std::vector<std::int32_t> numbers(slots);
  std::iota(numbers.begin(), numbers.end(), 0);
  const View cache = unwritten(like.type(), {2 * each, kPage, like.type() == Type::bf16 ? width : like.extent(2)});
  ctx_.set_kernels(Kernels::portable);
  write_cache(ctx_, random(Type::bf16, {slots, width}), integers({slots}, numbers), cache);
  return {cache, {integers({2, each}, {numbers.rend() - 2 * each, numbers.rend()}), integers({2}, {keys, keys / 3})}};
}

void Trial::compare(std::string_view what, const std::vector<View>& outputs, const std::function<void()>& run) {
  const auto results = [&](Kernels kernels) {
    for (const View& output : outputs) {
      const std::vector<std::uint8_t> nans(output.bytes(), 0xFF);
      ctx_.upload({nans.data(), output.type(), output.extents()}, output);
    }
    ctx_.set_kernels(kernels);
    run();
    std::vector<std::vector<float>> values(outputs.size());
    std::ranges::transform(outputs, values.begin(), [&](const View& output) { return download(output); });
    return values;
  };
  const auto portable = results(Kernels::portable), tuned = results(Kernels::tuned);
  // Several roundings to bf16, or to FP8. A wrong lane, scale or FP8 dialect changes results by their own size.
  const float tolerance = ctx_.last_kernel().fp8_activations ? 0x1p-2f : 0x1p-5f;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    compare_rows(what, portable[i], tuned[i], outputs[i].extent(outputs[i].rank() - 1),
                 outputs[i].type() == Type::i32 ? 0 : tolerance);
}

}  // namespace ferry
