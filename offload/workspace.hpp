#pragma once

#include <ferry/view.hpp>

#include <cstddef>

#include "offload/integers.hpp"

namespace ferry {

/// Deals out the arrays of a workspace. Given no memory it only counts, so one function both sizes and lays out.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  /// The last array needs no padding.
  template <class T>
  T* take(Index count, Index padded_to = 256) {
    T* array = memory_ ? reinterpret_cast<T*>(memory_ + bytes_) : nullptr;
    bytes_ += round_up(count * Index(sizeof(T)), padded_to);
    return array;
  }
  View take(Type type, const Shape& shape) {
    return {take<std::byte>(View{nullptr, type, shape}.bytes()), type, shape};
  }
  Index bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  Index bytes_ = 0;
};

}  // namespace ferry
