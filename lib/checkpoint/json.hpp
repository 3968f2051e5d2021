#pragma once

#include <ferry/types.hpp>

#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>
#include <string>

namespace ferry {

using Json = nlohmann::json;

/// Limits on any JSON text. They bound the parser's stack and memory, and the largest models stay far below them.
constexpr Index kMaxJsonBytes = 100'000'000, kMaxJsonDepth = 64, kMaxJsonValues = 4'000'000;

/// Parses UTF-8, with or without its byte-order mark. Python's NaN and Infinity become objects, such as
/// {"__float__": "NaN"}, which no setting takes for a number. Errors start with `source`.
Json parse_json(std::string text, const std::string& source);
Json parse_json_object(std::string text, const std::string& source);

/// The text of a JSON file, whose size is checked before it is read.
std::string read_json_text(const std::filesystem::path& path);

/// The value as an integer, if it is one that fits; 4.0 counts.
std::optional<Index> integer_of(const Json& value);

/// The value as it would be written, for a message.
std::string show(const Json& value);

}  // namespace ferry
