#pragma once

#include <ferry/buffer.hpp>

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "offload/files/file.hpp"

namespace ferry {

/// Owns a model's device arrays. Without a context it only adds up their bytes and hands out null addresses, so the
/// code that builds a model also tells beforehand whether it fits.
class Arena {
 public:
  explicit Arena(Context* ctx = nullptr);
  /// Counts what one with this context would hold.
  static Arena counting_for(Context& ctx);

  View take(Type type, Shape extents);

  /// The bytes that one array may have.
  Index largest_array() const { return largest_array_; }
  /// Whether the device reads files where they lie.
  bool can_map() const { return can_map_; }
  /// An array that starts at `offset` in a file. `advance` is told the bytes of each piece that has been read.
  ConstView map(const std::filesystem::path& file, Index offset, Type type, Shape extents,
                const std::function<void(Index)>& advance);
  /// Throws Error if a mapped file has changed.
  void check_files() const;

  Context* context() const { return ctx_; }
  Index bytes() const { return bytes_; }

 private:
  View count(Type type, Shape extents);

  Context* ctx_;
  bool can_map_;
  Index largest_array_, bytes_ = 0;
  std::vector<Buffer> buffers_;
  std::map<std::filesystem::path, MappedFile> files_;
  std::vector<std::shared_ptr<const void>>
      vouched_;  // arrays in them, which pass the context's bounds checks until freed
};

}  // namespace ferry
