#include "lib/quantize/destination.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <utility>
#include <vector>

#include "lib/quantize/earlier.hpp"
#include "lib/quantize/side_files.hpp"
#include "offload/files/file.hpp"
#include "offload/files/output_file.hpp"
#include "offload/text.hpp"

namespace ferry::quantizer {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWorkFolder = ".ferry-unfinished";

bool lies_within(fs::path path, const fs::path& folder) {
  for (std::error_code ignored;; path = path.parent_path()) {
    if (fs::equivalent(path, folder, ignored)) return true;
    if (path == path.parent_path()) return false;
  }
}

void check_apart(const fs::path& folder, const fs::path& source) {
  if (lies_within(folder, source) || lies_within(canonical(source), folder))
    fail("{}: the output and the source, {}, must be separate folders, neither within the other", folder.string(),
         source.string());
  for (const fs::path& name : visible_files(source))
    if (std::error_code broken; lies_within(canonical(source / name, broken), folder))
      fail("{}: the source's {} is a link into this folder, which so cannot be the output", folder.string(),
           name.string());
}

bool holds_other_files(const fs::path& folder) {
  return exists(folder) && std::any_of(fs::directory_iterator{folder}, {}, [](const fs::directory_entry& entry) {
           return entry.path().filename() != kWorkFolder && entry.path().filename() != "lost+found";
         });
}

bool have_same_content(const fs::path& a, const fs::path& b) {
  if (std::error_code ignored;
      !is_regular_file(a, ignored) || !is_regular_file(b, ignored) || file_size(a) != file_size(b))
    return false;
  std::ifstream first{a, std::ios::binary}, second{b, std::ios::binary};
  return first && second && std::equal(std::istreambuf_iterator{first}, {}, std::istreambuf_iterator{second}, {});
}

// So that a crash of the machine cannot reorder changes of names. Not every file system can do it.
void sync_names(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

// A link is replaced and not followed, since it may lead into the source.
void move_into(const fs::path& from, const fs::path& folder) {
  const fs::path to = folder / from.filename();
  if (is_symlink(to)) remove(to);
  if (!is_directory(from) || !is_directory(to)) return rename(from, to);
  for (const fs::path& entry : std::vector<fs::path>{fs::directory_iterator{from}, {}}) move_into(entry, to);
}

}  // namespace

Destination::Destination(const Job& job, std::vector<fs::path> names, const std::string& recipe)
    : job_(job), names_(std::move(names)), folder_(weakly_canonical(absolute(job.out))), work_(folder_ / kWorkFolder) {
  if (is_present(folder_) && !is_directory(folder_)) fail("{}: not a folder", job.out.string());
  check_apart(folder_, job.model);
  if (!job.overwrite && holds_other_files(folder_) && !complete())
    fail("{}: the folder is not empty; give --overwrite to replace a checkpoint that Ferry wrote there",
         job.out.string());
  if (!complete()) check_way();
  std::error_code error;
  create_directories(work_, error);
  if (error) fail("{}: cannot write: {}", job.out.string(), error.message());
  try {
    lock();
    prepare(recipe, job.overwrite);
  } catch (...) {
    if (lock_ >= 0) close(lock_);
    throw;
  }
}

Destination::~Destination() { close(lock_); }

// A file that is the same as the one to be copied over it is not lost. A single file of weights would hide the shards.
std::set<fs::path> Destination::check_way() const {
  std::set<fs::path> earlier = earlier_files(folder_);
  const auto refuse = [&](const fs::path& name) {
    fail("{}: it is in the way, and Ferry did not write it; move it, or name another --out",
         (job_.out / name).string());
  };
  if (is_present(folder_ / kSingleFile)) refuse(kSingleFile);
  for (const fs::path& name : names_) {
    if (is_present(folder_ / name) && !earlier.contains(name) &&
        !(name != "config.json" && name != kIndexFile && have_same_content(folder_ / name, job_.model / name)))
      refuse(name);
    for (fs::path above = name.parent_path(); !above.empty(); above = above.parent_path())
      if (is_present(folder_ / above) && !is_directory(symlink_status(folder_ / above)) && !earlier.contains(above))
        refuse(above);
  }
  for (const fs::path& name : earlier)
    check_outputs_apart(std::array{folder_ / name}, std::array{job_.calibration_file});
  return earlier;
}

// Without its shards nothing loads it, and with its config a run that is resumed still knows the rest.
void Destination::remove_earlier() const {
  const std::set<fs::path> earlier = check_way();
  for (const fs::path& name : names_)
    if (std::error_code ignored; is_regular_file(folder_ / name, ignored))
      permissions(staged(name), status(folder_ / name).permissions(), ignored);
  for (const fs::path& name : earlier)
    if (name.extension() == ".safetensors") remove(folder_ / name);
  for (const fs::path& name : earlier)
    if (name != "config.json") remove(folder_ / name);
  if (!earlier.empty()) remove(folder_ / "config.json");
}

// A file system without locks is no reason to refuse.
void Destination::lock() {
  lock_ = open((work_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock_ < 0) fail("{}: cannot write: {}", folder_.string(), std::generic_category().message(errno));
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("{}: another ferry-quantize is writing to this folder", folder_.string());
}

void Destination::prepare(const std::string& recipe, bool overwrite) {
  if (is_present(note("recipe"))) {
    const InputFile earlier{note("recipe")};
    if (earlier.read_text(0, earlier.size()) == recipe) {
      for (const fs::path& path : std::vector<fs::path>{fs::recursive_directory_iterator{work_}, {}})
        if (path.extension() == ".part" && !complete() && is_regular_file(path)) remove(path);
      return;
    }
    if (!overwrite)
      fail(
          "{}: holds an unfinished run with another source, other settings or another Ferry; repeat that command to "
          "resume it, or give --overwrite to discard it",
          folder_.string());
  }
  if (complete()) check_way();  // the other run may have moved some files up
  remove(note("recipe"));
  for (const fs::path& part : {note(""), staged("")}) {
    remove_all(part);
    create_directories(part);
  }
  write_file(note("recipe"), recipe);
}

bool Destination::complete() const { return is_present(note("complete")); }

void Destination::publish() {
  if (!complete()) {
    sync_names(staged(""));
    remove_earlier();
    write_file(note("complete"), "");
  }
  for (const fs::path& path : std::vector<fs::path>{fs::directory_iterator{staged("")}, {}})
    if (path.filename() != "config.json") move_into(path, folder_);
  sync_names(folder_);
  if (is_present(staged("config.json"))) move_into(staged("config.json"), folder_);
  sync_names(folder_);
  remove(note("complete"));
  close(std::exchange(lock_, -1));  // NFS cannot remove a folder with an open file
  remove_all(work_);
}

}  // namespace ferry::quantizer
