#include "tests/reference/array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace ferry::reference {
namespace {

struct Fields {
  int exponent_bits, mantissa_bits, bias;
  double largest;
  bool has_infinity;
};

Fields fields_of(Type type) {
  switch (type) {
    case Type::bf16:
      return {8, 7, 127, 0x1.FEp127, true};
    case Type::f16:
      return {5, 10, 15, 65504, true};
    case Type::e4m3:
      return {4, 3, 7, 448, false};
    case Type::e4m3_fnuz:
      return {4, 3, 8, 240, false};
    default:
      return {2, 1, 1, 6, false};
  }
}

int exponent_of(double magnitude, const Fields& f) {
  return magnitude == 0 ? 1 - f.bias : std::max(std::ilogb(magnitude), 1 - f.bias);
}

Index count(const Shape& shape) {
  Index size = 1;
  for (const Index extent : shape) size *= extent;
  return size;
}

}  // namespace

double decode(Type type, std::uint64_t code) {
  if (type == Type::f32) return std::bit_cast<float>(std::uint32_t(code));
  if (type == Type::f64) return std::bit_cast<double>(code);
  if (type == Type::i32 || type == Type::boolean) return std::int32_t(code);
  if (type == Type::i64) return double(std::int64_t(code));
  if (type == Type::e8m0) return code == 255 ? NAN : std::ldexp(1.0, int(code) - 127);
  if ((type == Type::e4m3 && code % 128 == 127) || (type == Type::e4m3_fnuz && code == 128)) return NAN;
  const Fields f = fields_of(type);
  const int steps = 1 << f.mantissa_bits, exponents = 1 << f.exponent_bits;
  const int mantissa = int(code % steps), exponent = int(code / steps % exponents);
  const double sign = code / steps / exponents ? -1 : 1;
  if (f.has_infinity && exponent == exponents - 1) return mantissa ? NAN : sign * HUGE_VAL;
  return sign * std::ldexp((exponent > 0) + double(mantissa) / steps, std::max(exponent, 1) - f.bias);
}

double round_to(Type type, double value) {
  if (type == Type::f32) return float(value);
  if (type == Type::boolean) return value != 0;
  if (type == Type::f64 || type == Type::i32 || type == Type::i64 || type == Type::e8m0 || std::isnan(value))
    return value;
  const Fields f = fields_of(type);
  double magnitude = std::abs(value);
  if (std::isfinite(magnitude)) {
    const double step = std::ldexp(1.0, exponent_of(magnitude, f) - f.mantissa_bits);
    magnitude = std::nearbyint(magnitude / step) * step;
  }
  if (magnitude > f.largest) magnitude = f.has_infinity ? HUGE_VAL : f.largest;
  return type == Type::e4m3_fnuz && magnitude == 0 ? 0 : std::copysign(magnitude, value);
}

std::uint64_t encode(Type type, double value) {
  if (type == Type::f32) return std::bit_cast<std::uint32_t>(float(value));
  if (type == Type::f64) return std::bit_cast<std::uint64_t>(value);
  if (type == Type::i32 || type == Type::i64 || type == Type::boolean) return std::uint64_t(std::int64_t(value));
  if (std::isnan(value)) return type == Type::e4m3_fnuz ? 0x80 : (1 << 8 * size_of(type)) - 1;
  if (type == Type::e8m0) return std::ilogb(value) + 127;
  const Fields f = fields_of(type);
  const std::uint64_t sign = std::signbit(value) << (f.exponent_bits + f.mantissa_bits);
  if (std::isinf(value)) return sign | ((1 << f.exponent_bits) - 1) << f.mantissa_bits;
  const int exponent = exponent_of(std::abs(value), f);
  return sign |
         (((exponent + f.bias - 1) << f.mantissa_bits) + int(std::ldexp(std::abs(value), f.mantissa_bits - exponent)));
}

Array::Array(Type type, Shape shape, double fill) : type(type), shape(shape), values(count(shape), fill) {}

Array::Array(Type type, Shape shape, std::vector<double> exact) : type(type), shape(shape), values(std::move(exact)) {
  if (size() != count(shape)) throw Error("reference: the values do not fill the shape");
  for (double& value : values) value = round_to(type, value);
}

Shape Array::stored_shape() const {
  Shape stored = shape;
  if (type == Type::e2m1x2) stored[shape.rank() - 1] /= 2;
  return stored;
}

Array Array::from_bytes(Type type, Shape stored_shape, std::span<const std::byte> bytes) {
  const bool halves = type == Type::e2m1x2;
  if (halves) stored_shape[stored_shape.rank() - 1] *= 2;
  Array array{type, stored_shape};
#pragma omp parallel for if (array.size() > 1 << 20)
  for (Index i = 0; i < array.size(); ++i) {
    std::uint64_t code = 0;
    std::memcpy(&code, &bytes[halves ? i / 2 : i * size_of(type)], size_of(type));
    array.values[i] = decode(type, !halves ? code : i % 2 ? code / 16 : code % 16);
  }
  return array;
}

std::vector<std::byte> Array::bytes() const {
  std::vector<std::byte> bytes(count(stored_shape()) * size_of(type));
  for (Index i = 0; i < size(); ++i) {
    const std::uint64_t code = encode(type, values[i]);
    if (type == Type::e2m1x2) {
      bytes[i / 2] |= std::byte(i % 2 ? code * 16 : code);
    } else {
      std::memcpy(&bytes[i * size_of(type)], &code, size_of(type));
    }
  }
  return bytes;
}

Index Array::rows() const { return count(Shape{std::span{shape.begin(), shape.end() - 1}}); }

Array Array::operator[](Index index) const {
  Array part{type, Shape{std::span{shape.begin() + 1, shape.end()}}};
  std::copy_n(values.begin() + index * part.size(), part.size(), part.values.begin());
  return part;
}

void Bounded::append(const Bounded& more) {
  values.insert(values.end(), more.values.begin(), more.values.end());
  bounds.insert(bounds.end(), more.bounds.begin(), more.bounds.end());
}

double worst_ratio(const Array& actual, const Bounded& expected) {
  if (actual.values.size() != expected.values.size()) return HUGE_VAL;
  double worst = 0;
  for (Index i = 0; i < actual.size(); ++i) {
    const double exact = expected.values[i], bound = expected.bounds[i];
    if (actual.values[i] == exact) continue;
    const double rounding = actual.type == Type::bf16  ? 0x1p-8 * (std::abs(exact) + bound)
                            : actual.type == Type::f16 ? 0x1p-11 * (std::abs(exact) + bound) + 0x1p-25
                                                       : 0;
    const double ratio = std::abs(actual.values[i] - exact) / (bound + rounding);
    worst = std::max(worst, std::isnan(ratio) ? HUGE_VAL : ratio);
  }
  return worst;
}

double worst_row_error(const Array& actual, const std::vector<double>& expected) {
  if (actual.values.size() != expected.size()) return HUGE_VAL;
  double worst = 0;
  for (Index row = 0; row < actual.rows(); ++row) {
    double error = 0, norm = 0;
    for (Index i = row * actual.columns(); i < (row + 1) * actual.columns(); ++i) {
      error += (actual.values[i] - expected[i]) * (actual.values[i] - expected[i]);
      norm += expected[i] * expected[i];
    }
    if (error != 0) worst = std::max(worst, std::isnan(error) ? HUGE_VAL : std::sqrt(error / norm));
  }
  return worst;
}

}  // namespace ferry::reference
