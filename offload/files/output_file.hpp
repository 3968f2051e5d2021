// Files that the programs write.
#pragma once

#include <ferry/types.hpp>

#include <cstdio>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

namespace ferry {

/// What an output that a user names may replace, besides an empty file.
struct OutputKind {
  const char* name;  // such as "a routing file"
  bool (*includes)(const std::filesystem::path& file);
};

/// Whether a file starts with `first`, and has `mark` within its first megabyte.
bool is_marked(const std::filesystem::path& file, std::string_view first, std::string_view mark);

/// Throws Error if an output is one of the inputs or of the other outputs, by any name. Empty paths are passed over.
void check_outputs_apart(std::span<const std::filesystem::path> outputs, std::span<const std::filesystem::path> inputs);

/// A file that appears at `finish`, with the mode of the one that it replaces. So a failure or a signal leaves an
/// earlier file as it was, and no part of a new one. A pipe or a terminal is written at once. Every failure is an Error
/// that starts with the path.
class OutputFile {
 public:
  /// With a kind, a file of any other is an Error. Without one, the folder must be the program's own.
  explicit OutputFile(std::filesystem::path path, std::optional<OutputKind> kind = std::nullopt);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view bytes);
  /// For a regular file, which may be written in any order.
  void write(Index offset, std::string_view bytes);
  /// Returns once the content is on the disk.
  void finish();

 private:
  void check(bool succeeded) const;
  void check_replaceable() const;
  int open_draft();
  void name_draft();
  void drop_draft();

  std::filesystem::path path_, draft_;  // the latter is empty while the draft has no name
  std::optional<OutputKind> kind_;
  bool is_stream_ = false;
  std::FILE* file_ = nullptr;
};

/// A whole OutputFile at once.
void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace ferry
