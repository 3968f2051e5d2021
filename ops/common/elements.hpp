// Elements of any type, read and written as float, double or std::int64_t. `copy` has the rules.
#pragma once

#include <ferry/view.hpp>

#include <limits>

#include "offload/omp/vector.hpp"

namespace ferry {

constexpr bool is_integral(Type type) { return type == Type::i32 || type == Type::i64 || type == Type::boolean; }
/// What arithmetic on a type is done in.
constexpr Type arithmetic_type(Type type) {
  return is_integral(type) ? Type::i64 : type == Type::f64 ? type : Type::f32;
}

/// Calls `function` with a value of the C++ type of f32, f64 or i64.
template <class Function>
void with_arithmetic_type(Type type, Function function) {
  type == Type::f32 ? function(float{}) : type == Type::f64 ? function(double{}) : function(std::int64_t{});
}

template <class To, class From>
FERRY_INLINE To converted(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    constexpr To kLeast = std::numeric_limits<To>::min();
    return value >= -From(kLeast) ? ~kLeast : value > From(kLeast) ? To(value) : value < 0 ? kLeast : 0;
  } else {
    return To(value);
  }
}

/// A float that rounds to any narrower type as `value` would. If inexact it is odd, and so never a tie.
template <class From>
FERRY_INLINE float rounded_to_odd(From value) {
  const auto near = float(value);
  if constexpr (sizeof(From) == 8) {
    const auto exact = double(value);
    if (near < exact || near > exact) return float_of((bits_of(near) - (exact < 0 ? near < exact : near > exact)) | 1);
  }
  return near;
}

/// An array, to be read or written in runs. The choice of type is outside their loops. FP8 needs `kFp8`.
struct Elements {
  static Elements of(const ConstView& view) { return {const_cast<void*>(view.data()), view.type()}; }

  template <bool kFp8 = false, class Real>
  FERRY_INLINE void read(Index at, Index step, int count, Real* to) const {
    if (type == Type::f32) return read_each<float>(at, step, count, to);
    if (type == Type::f64) return read_each<double>(at, step, count, to);
    if (type == Type::i64) return read_each<std::int64_t>(at, step, count, to);
    if (type == Type::i32) return read_each<std::int32_t>(at, step, count, to);
    const auto* bytes = static_cast<const std::uint8_t*>(data);
    const auto* halves = static_cast<const std::uint16_t*>(data);
    if (type == Type::boolean) {
      for (int i = 0; i < count; ++i) to[i] = bytes[at + i * step] != 0;
    } else if constexpr (!std::is_integral_v<Real>) {
      if (type == Type::bf16) {
        for (int i = 0; i < count; ++i) to[i] = from_bf16(halves[at + i * step]);
      } else {
        for (int i = 0; i < count; ++i)
          to[i] = kFp8 ? read_number(type, data, at + i * step) : from_f16(halves[at + i * step]);
      }
    } else {
      for (int i = 0; i < count; ++i) to[i] = 0;
    }
  }

  template <bool kFp8 = false, class Real>
  FERRY_INLINE void write(Index at, Index step, int count, const Real* from) const {
    if (type == Type::f32) return write_each<float>(at, step, count, from);
    if (type == Type::f64) return write_each<double>(at, step, count, from);
    if (type == Type::i64) return write_each<std::int64_t>(at, step, count, from);
    if (type == Type::i32) return write_each<std::int32_t>(at, step, count, from);
    auto* halves = static_cast<std::uint16_t*>(data);
    if (type == Type::boolean) {
      for (int i = 0; i < count; ++i) static_cast<std::uint8_t*>(data)[at + i * step] = from[i] != 0;
    } else if constexpr (!std::is_integral_v<Real>) {
      if (type == Type::bf16) {
        for (int i = 0; i < count; ++i) halves[at + i * step] = to_bf16(rounded_to_odd(from[i]));
      } else if constexpr (kFp8) {
        for (int i = 0; i < count; ++i) write_number(type, data, at + i * step, rounded_to_odd(from[i]));
      } else {
        for (int i = 0; i < count; ++i) halves[at + i * step] = to_f16(rounded_to_odd(from[i]));
      }
    }
  }

  template <class Real>
  FERRY_INLINE Real get(Index at) const {
    Real value;
    return read(at, 0, 1, &value), value;
  }
  /// Of an array of i32 or i64.
  FERRY_INLINE Index index(Index at) const {
    return type == Type::i64 ? static_cast<const Index*>(data)[at] : static_cast<const std::int32_t*>(data)[at];
  }

  void* data;
  Type type;

 private:
  template <class T, class Real>
  FERRY_INLINE void read_each(Index at, Index step, int count, Real* to) const {
    for (int i = 0; i < count; ++i) to[i] = converted<Real>(static_cast<const T*>(data)[at + i * step]);
  }
  template <class T, class Real>
  FERRY_INLINE void write_each(Index at, Index step, int count, const Real* from) const {
    for (int i = 0; i < count; ++i) static_cast<T*>(data)[at + i * step] = converted<T>(from[i]);
  }
};

}  // namespace ferry
