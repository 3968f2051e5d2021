// Messages: how shapes and sizes are written, and how an Error is thrown.
#pragma once

#include <ferry/view.hpp>

#include <fmt/core.h>

#include <optional>
#include <string>

namespace ferry {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_error(format, fmt::make_format_args(arguments...));
}

/// Of text that is all digits.
std::optional<int> parse_number(std::string_view text);

/// Such as "[3, 4]".
std::string describe(std::span<const Index> sizes);

/// Such as "3221225472 bytes (3.0 GiB)".
std::string describe_bytes(Index bytes);

}  // namespace ferry
