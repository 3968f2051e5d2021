#include "lib/quantize/report.hpp"

#include <cmath>

#include "offload/text.hpp"

namespace ferry::quantizer {
namespace {

constexpr const char* kKindNames[] = {"experts: gate",   "experts: up", "experts: down", "shared experts",
                                      "dense MLP",       "attention",   "indexer",       "router",
                                      "embedding, head", "MTP layer",   "norms, other"};

std::string format_label(Encoding encoding, std::optional<Type> type) {
  if (encoding == Encoding::wide) return is_wide(type) ? std::string{name_of(*type)} : "other";
  return encoding == Encoding::fp8 ? "fp8" : encoding == Encoding::mxfp4 ? "mxfp4" : "nvfp4";
}

std::string short_size(Index bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const int unit = bytes < 1 << 20 ? 1 : bytes < 1 << 30 ? 2 : 3;
  return fmt::format("{:.1f} {}iB", std::ldexp(double(bytes), -10 * unit), " KMG"[unit]);
}

}  // namespace

void Report::add(const Item& item, Block fp8_block, Squares squares) {
  const std::optional<Type> type = item.source.values->type;
  Row& row = rows_[{item.part, format_label(item.source.encoding, type),
                    format_label(item.encoding(), item.action == Action::to_bf16 ? Type::bf16 : type)}];
  row.before += item.source_bytes();
  for (const Tensor& tensor : item.outputs(fp8_block)) row.after += tensor.bytes;
  row.squares = {row.squares.weights + squares.weights, row.squares.errors + squares.errors};
}

std::string Report::table() const {
  std::string text;
  const auto line = [&](const auto&... cells) { text += fmt::format("{:17}{:7}{:7}{:>11}{:>12}{:>8}\n", cells...); };
  line("kind", "from", "to", "before", "after", "error");
  Row all;
  for (const auto& [key, row] : rows_) {
    const auto& [kind, from, to] = key;
    const double error = row.squares.weights > 0 ? std::sqrt(row.squares.errors / row.squares.weights) : 0;
    line(kKindNames[int(kind)], from, to, short_size(row.before), short_size(row.after),
         from == to ? "kept" : fmt::format("{:.2f}%", 100 * error));
    all.before += row.before;
    all.after += row.after;
  }
  return text + fmt::format("{:31}{:>11}{:>12}\n", "all", short_size(all.before), short_size(all.after));
}

}  // namespace ferry::quantizer
