#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "lib/quantize/job.hpp"

namespace ferry::quantizer {

/// The output folder. A checkpoint is made in a hidden folder within it and then moved up, config.json last, so nothing
/// looks finished before it is, and the same command takes up a run that stopped at any point.
class Destination {
 public:
  /// `names` are those of the checkpoint's files, and `recipe` is a text that differs between runs whose results would.
  /// Throws Error, having changed nothing, if the folder overlaps the source or is in use; if a file that Ferry did not
  /// write would be lost; or if without `job.overwrite` it holds anything but an unfinished run of this recipe.
  Destination(const Job& job, std::vector<std::filesystem::path> names, const std::string& recipe);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination();

  /// Where a file of the checkpoint is to be written.
  std::filesystem::path staged(const std::filesystem::path& name) const { return work_ / "files" / name; }
  /// Where to keep what only a resumed run needs.
  std::filesystem::path note(const std::string& name) const { return work_ / "notes" / name; }

  /// Whether all files are written, and some may have been moved up.
  bool complete() const;
  /// Removes any earlier checkpoint, and puts the staged one in its place.
  void publish();

 private:
  /// Gives the earlier checkpoint's files.
  std::set<std::filesystem::path> check_way() const;
  void remove_earlier() const;
  void lock();
  void prepare(const std::string& recipe, bool overwrite);

  const Job& job_;
  std::vector<std::filesystem::path> names_;
  std::filesystem::path folder_, work_;
  int lock_ = -1;
};

}  // namespace ferry::quantizer
