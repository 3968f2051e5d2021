#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "offload/files/file.hpp"
#include "offload/files/output_file.hpp"
#include "offload/text.hpp"

namespace ferry::bench {

inline constexpr std::string_view kNodeTableStart = "ferry-bench --node on ";

/// Google Benchmark empties its file at once and fills it case by case. So it is given one in memory, whose content
/// becomes the user's at `finish`.
class ResultsFile {
 public:
  explicit ResultsFile(const std::filesystem::path& path)
      : file_(path, OutputKind{"a result of ferry-bench", is_result}), memory_(memfd_create("results", MFD_CLOEXEC)) {
    if (memory_ < 0) fail("{}: cannot write: {}", path.string(), std::generic_category().message(errno));
  }
  ~ResultsFile() { close(memory_); }

  std::string draft() const { return fmt::format("/proc/self/fd/{}", memory_); }

  /// If no case ran, an earlier file stays.
  void finish() {
    const InputFile results{draft()};
    if (results.size() == 0) return;
    file_.append(results.read_text(0, results.size()));
    file_.finish();
  }

 private:
  // As JSON; as text or CSV, which start with the date; or as the node's table.
  static bool is_result(const std::filesystem::path& path) {
    return is_marked(path, "{\n  \"context\": {", "\"ferry_version\": ") || is_marked(path, "2", "\nferry_version: ") ||
           is_marked(path, kNodeTableStart, "");
  }

  OutputFile file_;
  int memory_;
};

}  // namespace ferry::bench
