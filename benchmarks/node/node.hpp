#pragma once

#include <functional>
#include <string>

namespace ferry::bench::node {

struct NodeOptions {
  std::string devices;  ///< "auto", "gpus", or a comma-separated list of "host" and "gpu:N".
  bool small;           ///< Toy sizes under "small/", to check the cases.
  double timeout;       ///< Seconds after which a step counts as hung.
  /// What Google Benchmark's flags say. The second is empty if they name no file.
  std::string format, file_format;
  /// Is called once the results are written, and before the devices are closed, which may hang.
  std::function<void()> on_results;
};

/// Runs the cases that Google Benchmark's flags select, which it must already have read. False if a flag selects none,
/// or a case fails or is not verified. No device may have been opened before.
bool check_node(const NodeOptions& options);

}  // namespace ferry::bench::node
