// NumPy's .npy files.
#pragma once

#include <ferry/view.hpp>

#include <filesystem>
#include <span>
#include <vector>

#include "offload/files/file.hpp"
#include "offload/files/output_file.hpp"

namespace ferry {

/// Writes a row-major array piece by piece, to an OutputFile.
class NpyWriter {
 public:
  /// Replaces only a .npy file. The type is one that NumPy has.
  NpyWriter(std::filesystem::path path, Type type, const Shape& shape);
  /// Of logits. Replaces only a file that NpyReader takes.
  NpyWriter(std::filesystem::path path, Index rows, Index columns);

  void append(std::string_view bytes) { file_.append(bytes); }
  void append(std::span<const float> row) { append(bytes_of(row)); }
  void finish() { file_.finish(); }

 private:
  OutputFile file_;
};

/// Of a row-major matrix of float32, a row at a time.
class NpyReader {
 public:
  explicit NpyReader(const std::filesystem::path& path);

  Index rows() const { return rows_; }
  Index columns() const { return columns_; }
  void read_row(Index row, std::span<float> to) const;

 private:
  InputFile file_;
  Index start_ = 0, rows_ = 0, columns_ = 0;
};

/// A whole array of numbers, in either order of dimensions and of bytes. Integers other than int32 become i64.
struct NpyArray {
  explicit NpyArray(const std::filesystem::path& path);

  Type type;
  Shape shape, strides;
  std::vector<std::byte> bytes;
};

}  // namespace ferry
