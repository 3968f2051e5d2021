#include "lib/checkpoint/npy.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "offload/integers.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "\x93NUMPY";
// ml_dtypes saves a bfloat16 as two bytes of no type.
constexpr std::pair<std::string_view, Type> kTypes[] = {
    {"f8", Type::f64}, {"f4", Type::f32},     {"f2", Type::f16}, {"V2", Type::bf16}, {"i4", Type::i32},
    {"i8", Type::i64}, {"b1", Type::boolean}, {"i1", Type::i64}, {"i2", Type::i64},  {"u1", Type::i64},
    {"u2", Type::i64}, {"u4", Type::i64},     {"u8", Type::i64}};

struct Header {
  Header(const InputFile& file, const fs::path& path) {
    const std::string lead = file.read_text(0, lesser<Index>(file.size(), 12));
    if (lead.size() < 12 || !lead.starts_with(kMagic)) fail("{}: not a .npy file", path.string());
    const int length_bytes = lead[6] == 1 ? 2 : 4;
    Index length = 0;
    file.read(8, length_bytes, &length);
    start = 8 + length_bytes + length;
    text = file.read_text(8 + length_bytes, lesser<Index>(length, 4096));
    std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
    const auto after = [&](std::string_view key) {
      return text.find(key) == text.npos ? std::string_view{}
                                         : std::string_view{text}.substr(text.find(key) + key.size());
    };
    const std::string_view descr = after("'descr':'"), sizes = after("'shape':(");
    const auto* known = std::ranges::find_if(kTypes, [&](const auto& row) {
      return descr.size() > 3 && descr.substr(1, 2) == row.first && descr[3] == '\'';
    });
    std::vector<Index> extents;
    const char *next = sizes.data(), *end = next + sizes.size();
    for (Index extent = -1; next != end && *next != ')' && extents.size() <= Shape::kMaxRank;
         next += next != end && *next == ',', extent = -1)
      next = std::from_chars(next, end, extent).ptr, extents.push_back(extent);
    if (known == std::end(kTypes) || next == end || extents.size() > Shape::kMaxRank ||
        std::ranges::any_of(extents, [](Index n) { return n < 0; }))
      fail("{}: holds {}; expected real numbers in up to {} dimensions", path.string(), excerpt(text), Shape::kMaxRank);
    code = descr.substr(0, 3), type = known->second, shape = Shape{extents},
    fortran_order = after("'fortran_order':").starts_with("True");
    double size = width();
    for (const Index extent : shape) size *= double(extent);
    if (size > double(file.size() - start)) fail("{}: truncated", path.string());
    count = Index(size) / width();
  }
  int width() const { return code[2] - '0'; }

  std::string text, code;
  Type type;
  Shape shape;
  bool fortran_order;
  Index start, count;
};

bool is_matrix_file(const fs::path& path) try { return NpyReader{path}.columns() > 0; } catch (const Error&) {
  return false;
}

void write_header(OutputFile& file, Type type, const Shape& shape) {
  const std::string sizes = describe(shape);
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", size_of(type) == 1 ? '|' : '<',
                  std::ranges::find(kTypes, type, [](const auto& row) { return row.second; })->first,
                  sizes.substr(1, sizes.size() - 2), shape.rank() == 1 ? "," : "");
  header.resize(round_up(Index(header.size()) + 11, 64) - 11, ' ');
  header += '\n';
  file.append(std::string{kMagic} + '\1' + '\0' + char(header.size()) + char(header.size() >> 8) + header);
}

}  // namespace

NpyWriter::NpyWriter(fs::path path, Type type, const Shape& shape)
    : file_(std::move(path),
            {{"a .npy file", [](const fs::path& file) { return is_marked(file, kMagic, "'descr'"); }}}) {
  write_header(file_, type, shape);
}

NpyWriter::NpyWriter(fs::path path, Index rows, Index columns)
    : file_(std::move(path), {{"a .npy file of logits", is_matrix_file}}) {
  write_header(file_, Type::f32, {rows, columns});
}

NpyReader::NpyReader(const fs::path& path) : file_(path) {
  const Header h{file_, path};
  if (h.code != "<f4" || h.fortran_order || h.shape.rank() != 2 || h.shape[1] < 1)
    fail("{}: holds {}; expected a float32 matrix in C order", path.string(), excerpt(h.text));
  start_ = h.start, rows_ = h.shape[0], columns_ = h.shape[1];
}

void NpyReader::read_row(Index row, std::span<float> to) const {
  file_.read(start_ + 4 * row * columns_, Index(to.size_bytes()), to.data());
}

NpyArray::NpyArray(const fs::path& path) {
  const InputFile file{path};
  const Header h{file, path};
  const Index width = h.width();
  type = h.type, shape = strides = h.shape;
  for (Index i = 0, stride = 1; i < shape.rank(); ++i) {
    const int d = int(h.fortran_order ? i : shape.rank() - 1 - i);
    strides[d] = stride, stride *= h.count > 0 ? shape[d] : 0;
  }
  bytes.resize(h.count * size_of(type));
  file.read(h.start, h.count * width, bytes.data());
  for (Index i = h.count - 1; i >= 0 && (h.code[0] == '>' || type == Type::i64); --i) {
    std::byte* own = &bytes[i * width];
    if (h.code[0] == '>') std::reverse(own, own + width);
    if (type != Type::i64) continue;
    const bool high = own[width - 1] >= std::byte{0x80};
    if (high && h.code.ends_with("u8")) fail("{}: holds a number of 2^63 or more", path.string());
    Index value = high && h.code[1] == 'i' ? -1 : 0;
    std::memcpy(&value, own, width), std::memcpy(&bytes[i * 8], &value, 8);
  }
}

}  // namespace ferry
