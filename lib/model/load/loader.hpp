#pragma once

#include <ferry/formats.hpp>

#include <functional>
#include <map>
#include <span>

#include "lib/checkpoint/stored.hpp"
#include "lib/model/load/arena.hpp"
#include "lib/model/load/synthetic.hpp"

namespace ferry {

/// Moves tensors from their files to an arena, through a staging buffer of bounded size. The host reads GGUF's blocks
/// where they lie. With an arena that only counts, it checks names, types and shapes and copies nothing.
class Loader {
 public:
  /// `advance` is told the bytes of each piece that reaches the device.
  Loader(const TensorIndex& tensors, Block fp8_block, Arena& arena, std::function<void(Index bytes)> advance = {});
  /// Arrays are then filled on the device as they are taken.
  Loader(RandomTensors& tensors, Arena& arena, std::function<void(Index bytes)> advance = {});

  bool is_synthetic() const { return random_ != nullptr; }
  bool has(const std::string& name) const { return tensors_ && tensors_->find(name); }

  StoredRows find(const std::string& name, const std::vector<Index>& shape, Role role);
  /// What `find` has given, as values or as scales.
  const std::map<const Tensor*, Role>& found() const { return found_; }
  const TensorIndex* tensors() const { return tensors_; }

  /// Values and scales for tensors like `like`. `shape` ends in the rows and columns. Wide types get no scales.
  std::pair<View, View> take(const StoredRows& like, Type type, Shape shape, Block block = {1, 1});

  /// The rows of all parts as [parts, rows, columns] of a wide type, with any scales applied.
  View load_wide(std::span<const StoredRows> parts, Type type);
  /// Likewise, but FP8, MXFP4 and GGUF stay as they are and NVFP4 and INT4 become FP8, if all parts are alike. Wide
  /// types are narrowed only if `type` is bf16.
  Weights load(std::span<const StoredRows> parts, Type type);
  /// How many of these parts `load` can put in one array.
  Index most_in_an_array(std::span<const StoredRows> parts, Type type) const;
  /// Whether `load` can take one more part without widening any, or giving these parts smaller blocks.
  bool can_append(std::span<const StoredRows> parts, const StoredRows& more, Type type) const;

  /// The parts one under the other, narrowed as by `load`, in as few matrices as their types and mapping allow.
  std::vector<Weights> join(std::span<const StoredRows> parts, Type type);

  /// Single rows side by side, in a wide type.
  ConstView join_row(std::initializer_list<StoredRows> parts, Type type);

  /// The rows in f32 in host memory, with any scales applied.
  std::vector<float> read(const StoredRows& rows) const;
  /// Rounds host values into a contiguous device array.
  void store(std::span<const float> values, const View& to);

  /// A table [rows, columns] of i32 from 0 up to `end`.
  ConstView indices(const std::string& name, Index rows, Index columns, Index end);

  /// Numbers on the device, where each list stands once.
  ConstView constant(const std::vector<float>& values, Type type = Type::f32);

  Arena& arena() const { return arena_; }
  /// Whether arrays that were taken are yet to be copied from files.
  bool loading() const { return arena_.context() && !random_; }

 private:
  bool can_map(std::span<const StoredRows> parts) const;
  ConstView map(std::span<const StoredRows> parts);
  Block common_block(std::span<const StoredRows> parts) const;
  Weights join_alike(std::span<const StoredRows> parts, Type type);
  void copy(const StoredRows& rows, const View& to);
  void copy_scales(const StoredRows& rows, Block block, const View& to);
  std::uint8_t* staging_for(const View& to);
  void upload(const View& to);

  const TensorIndex* tensors_ = nullptr;
  RandomTensors* random_ = nullptr;
  Block block_{128, 128};
  std::map<const Tensor*, Role> found_;
  std::map<std::pair<Type, std::vector<float>>, View> constants_;
  Arena& arena_;
  std::function<void(Index)> advance_;
  std::vector<std::uint8_t> staging_;
};

}  // namespace ferry
