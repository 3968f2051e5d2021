#pragma once

#include <ferry/decoder.hpp>

#include "offload/files/output_file.hpp"

namespace ferry::tools {

/// In the JSON of Chrome's trace events, which Perfetto opens. Each workgroup is a thread.
std::string trace_text(const Timeline& timeline);

/// The workgroups' shares of running, waiting and idling, and the stages whose waits add up to most.
std::string summarize(const Timeline& timeline);

/// Saves the last timeline that it is given.
class Trace {
 public:
  /// Opens the file at once, so that a bad one costs no loading.
  explicit Trace(const std::filesystem::path& path);

  void take(const Timeline& timeline) { timeline_ = timeline; }
  /// Gives the summary.
  std::string finish();

 private:
  OutputFile file_;
  Timeline timeline_;
};

}  // namespace ferry::tools
