// Random inputs for a case of the first-use check, and the comparison of its two results.
#pragma once

#include <ferry/buffer.hpp>
#include <ferry/cache.hpp>

#include <cstdint>
#include <functional>
#include <random>
#include <string_view>
#include <vector>

#include "offload/first_use.hpp"
#include "ops/common/matrix.hpp"

namespace ferry {

/// Every view that it returns lasts as long as it does.
class Trial {
 public:
  /// One token is not sorted. The others, as tokens for each matrix, take each width of tile; long rows are split.
  struct ProductSize {
    Index tokens, columns;
  };
  static constexpr ProductSize kProductSizes[] = {{1, 160}, {1, 1056}, {5, 1568}, {20, 288}, {37, 800}};
  static constexpr Index kProductRows = 160;  // more than a workgroup's, and than a block of FP8 scales

  struct Sequences {
    View cache;
    Batch batch;
  };

  explicit Trial(Context& ctx) : ctx_(ctx) {}

  /// f32, bf16 or f16, uniform in [low, high).
  View random(Type type, const Shape& shape, float low = -1, float high = 1);
  View unwritten(Type type, const Shape& shape) { return buffers_.emplace_back(ctx_, type, shape); }
  View integers(const Shape& shape, const std::vector<std::int32_t>& values);
  /// In the format of `like`, with scales that differ from block to block. A row times a random vector is of order 1.
  Weights weights(const Matrix& like, Shape shape);
  /// Among two matrices, with now and then one that does not exist.
  View choices(const Shape& shape);
  /// Two, with `keys` keys and with a third as many, on pages in reverse order of a cache like `like`, whose rows are
  /// `width` entries.
  Sequences sequences(const ConstView& like, Index width, std::int32_t keys);

  /// Calls `run` with portable kernels and with tuned ones. Throws Error, naming `what`, if an element of an output
  /// differs by more than 1/32 of the largest in its row (1/4 with FP8 activations), or is not written. Outputs are f32
  /// or bf16, or else i32, which must be equal.
  void compare(std::string_view what, const std::vector<View>& outputs, const std::function<void()>& run);

 private:
  View upload(Type type, const Shape& shape, const void* host);
  /// With `code()` as the bits of each element.
  View generate(Type type, const Shape& shape, const std::function<std::uint32_t()>& code);
  std::vector<float> download(const View& view);

  Context& ctx_;
  std::mt19937 bits_{1};
  std::vector<Buffer> buffers_;
};

}  // namespace ferry
