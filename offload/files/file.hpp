#pragma once

#include <ferry/types.hpp>

#include <array>
#include <filesystem>
#include <iterator>
#include <map>
#include <string>

namespace ferry {

/// A regular file, read with system calls.
/// Every failure is an Error that starts with the path.
class InputFile {
 public:
  /// Also rejects a Git LFS pointer that stands in for the file.
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  Index size() const { return size_; }
  void read(Index offset, Index bytes, void* to) const;
  std::string read_text(Index offset, Index bytes) const;
  /// Asks the system to take the file out of its page cache.
  void drop_from_cache() const;

 private:
  friend class MappedFile;

  std::filesystem::path path_;
  int descriptor_;
  Index size_ = 0;
};

/// A file's own pages, read-only. It may be renamed or removed, but reading past the end of one that has shrunk is a
/// signal, so `check` comes before each use.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();

  /// The address of these bytes, which it reads from the disk now.
  const std::byte* page_in(Index offset, Index bytes) const;
  /// Throws Error if it has been written to since.
  void check() const;

 private:
  std::array<Index, 3> stamp() const;

  InputFile file_;
  std::array<Index, 3> stamp_;
  void* start_;
};

/// Notices files that are replaced, rewritten or removed, by their sizes and times.
class WatchedFiles {
 public:
  /// Before the file is first read.
  void add(const std::filesystem::path& path) { stamps_.emplace(path, stamp_of(path)); }
  /// Throws Error, naming the file, if one has changed since.
  void check() const;

 private:
  using Stamp = std::array<Index, 4>;
  static Stamp stamp_of(const std::filesystem::path& path);

  std::map<std::filesystem::path, Stamp> stamps_;
};

/// The memory of a vector or a span.
template <class Array>
std::string_view bytes_of(const Array& array) {
  return {reinterpret_cast<const char*>(std::data(array)), std::size(array) * sizeof(*std::data(array))};
}

/// Whether there is anything by that name, even a broken link.
bool is_present(const std::filesystem::path& path);

/// Text from a file, made safe for a message: cut short, with control characters replaced.
std::string excerpt(std::string_view text);

}  // namespace ferry
