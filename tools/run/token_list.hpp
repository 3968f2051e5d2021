#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace ferry::tools {

using TokenLists = std::vector<std::vector<std::int32_t>>;

/// Several lines with several ids could be one prompt or a batch, and are an error unless all is one stream anyway.
enum class Lines { ambiguous, one_stream };

/// A JSON list of ids, a list of such lists or one on each line; or else ids with commas, semicolons or white space
/// between them. Errors start with `source`.
TokenLists parse_tokens(std::string text, const std::string& source, Lines lines = Lines::ambiguous);

/// The same from a file or a pipe, in UTF-8.
TokenLists read_tokens(const std::filesystem::path& path, Lines lines = Lines::ambiguous);

}  // namespace ferry::tools
