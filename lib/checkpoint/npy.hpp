// NumPy's .npy files, for matrices of float32.
#pragma once

#include <ferry/types.hpp>

#include <filesystem>
#include <span>

#include "offload/files/file.hpp"
#include "offload/files/output_file.hpp"

namespace ferry {

/// Writes row by row, to an OutputFile that replaces only a file which NpyReader takes.
class NpyWriter {
 public:
  NpyWriter(std::filesystem::path path, Index rows, Index columns);

  void append(std::span<const float> row) { file_.append(bytes_of(row)); }
  void finish() { file_.finish(); }

 private:
  OutputFile file_;
};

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

}  // namespace ferry
