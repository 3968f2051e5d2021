#pragma once

#include <span>

#include "lib/checkpoint/routing_counts.hpp"
#include "offload/files/output_file.hpp"

namespace ferry::tools {

/// Counts the tokens that go to each expert, and saves the counts.
class RoutingLog {
 public:
  /// Opens the file at once, so that a bad one costs no loading. A model without experts is an error.
  RoutingLog(const std::filesystem::path& path, const std::filesystem::path& model);

  void take(Index layer, std::span<const std::int32_t> ids);
  void finish();

 private:
  RoutingCounts counts_;
  OutputFile file_;
};

}  // namespace ferry::tools
