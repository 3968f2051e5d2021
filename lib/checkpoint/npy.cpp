#include "lib/checkpoint/npy.hpp"

#include <sstream>
#include <utility>

#include "offload/integers.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "\x93NUMPY";

bool is_matrix_file(const fs::path& path) try { return NpyReader{path}.columns() > 0; } catch (const Error&) {
  return false;
}

}  // namespace

NpyWriter::NpyWriter(fs::path path, Index rows, Index columns)
    : file_(std::move(path), {{"a .npy file of logits", is_matrix_file}}) {
  std::string header = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  header.resize(round_up(Index(header.size()) + 11, 64) - 11, ' ');
  header += '\n';
  file_.append(std::string{kMagic} + '\1' + '\0' + char(header.size()) + char(header.size() >> 8) + header);
}

NpyReader::NpyReader(const fs::path& path) : file_(path) {
  const std::string lead = file_.read_text(0, lesser<Index>(file_.size(), 12));
  if (lead.size() < 12 || !lead.starts_with(kMagic)) fail("{}: not a .npy file", path.string());
  const int length_bytes = lead[6] == 1 ? 2 : 4;
  Index length = 0;
  file_.read(8, length_bytes, &length);
  start_ = 8 + length_bytes + length;

  std::string header = file_.read_text(8 + length_bytes, lesser<Index>(length, 4096));
  std::erase(header, ' ');
  const auto shape = header.find("'shape':(");
  std::istringstream sizes{shape == std::string::npos ? "" : header.substr(shape + 9)};
  char comma = 0, close = 0;
  if (header.find("'descr':'<f4'") == std::string::npos || header.find("'fortran_order':False") == std::string::npos ||
      !(sizes >> rows_ >> comma >> columns_ >> close) || close != ')' || rows_ < 0 || columns_ < 1)
    fail("{}: holds {}; expected a float32 matrix in C order", path.string(), excerpt(header));
  if ((file_.size() - start_) / 4 / columns_ < rows_) fail("{}: truncated", path.string());
}

void NpyReader::read_row(Index row, std::span<float> to) const {
  file_.read(start_ + 4 * row * columns_, Index(to.size_bytes()), to.data());
}

}  // namespace ferry
