#include "offload/text.hpp"

#include <fmt/format.h>

#include <charconv>

namespace ferry {

void throw_error(fmt::string_view format, fmt::format_args arguments) { throw Error(fmt::vformat(format, arguments)); }

std::optional<int> parse_number(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() && value >= 0 ? std::optional{value} : std::nullopt;
}

std::string describe(std::span<const Index> sizes) { return fmt::format("[{}]", fmt::join(sizes, ", ")); }

std::string describe_bytes(Index bytes) {
  if (bytes < (Index{1} << 20)) return fmt::format("{} bytes", bytes);
  const bool large = bytes >= (Index{1} << 30);
  return fmt::format("{} bytes ({:.1f} {})", bytes, double(bytes) / (large ? 0x1p30 : 0x1p20), large ? "GiB" : "MiB");
}

}  // namespace ferry
