// The files that an earlier ferry-quantize left in a folder, which alone a later one may replace.
#pragma once

#include <filesystem>
#include <set>

namespace ferry::quantizer {

/// By their relative names. None, unless the folder's config.json is one that Ferry wrote. A copied file whose size has
/// changed since is the user's.
std::set<std::filesystem::path> earlier_files(const std::filesystem::path& folder);

}  // namespace ferry::quantizer
