#pragma once

#include <ferry/buffer.hpp>

#include <limits>
#include <vector>

namespace ferry {

/// Owns a model's device arrays. Without a context it only adds up their bytes and hands out null addresses, so the
/// code that builds a model also tells beforehand whether it fits.
class Arena {
 public:
  explicit Arena(Context* ctx = nullptr) : ctx_(ctx) {}

  View take(Type type, Shape extents) {
    const View array{nullptr, type, extents};
    if (__builtin_add_overflow(bytes_, array.bytes(), &bytes_)) bytes_ = std::numeric_limits<Index>::max();
    return ctx_ ? View{buffers_.emplace_back(*ctx_, type, extents)} : array;
  }

  Context* context() const { return ctx_; }
  Index bytes() const { return bytes_; }

 private:
  Context* ctx_;
  Index bytes_ = 0;
  std::vector<Buffer> buffers_;
};

}  // namespace ferry
