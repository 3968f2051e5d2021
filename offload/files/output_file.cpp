#include "offload/files/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <random>
#include <utility>

#include "offload/files/file.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;

// For the handler of signals. Only programs write files, and none has more open at once.
std::array<std::atomic<const char*>, 8> named_drafts;

void remove_drafts_and_end(int signal) {
  for (const auto& draft : named_drafts)
    if (const char* name = draft.load()) unlink(name);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void replace_named_draft(const char* from, const char* to) {
  for (auto& draft : named_drafts)
    if (const char* expected = from; draft.compare_exchange_strong(expected, to)) return;
}

std::string link_to(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  if (exists(a, ignored)) return is_regular_file(a, ignored) && equivalent(a, b, ignored);
  return a.filename() == b.filename() && equivalent(absolute(a).parent_path(), absolute(b).parent_path(), ignored);
}

}  // namespace

bool is_marked(const fs::path& file, std::string_view first, std::string_view mark) {
  const InputFile input{file};
  const std::string start = input.read_text(0, std::min<Index>(input.size(), 1 << 20));
  return start.starts_with(first) && start.find(mark) != std::string::npos;
}

void check_outputs_apart(std::span<const fs::path> outputs, std::span<const fs::path> inputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto same = [&](const fs::path& other) {
      return !outputs[i].empty() && !other.empty() && is_same_file(outputs[i], other);
    };
    if (std::ranges::any_of(inputs, same)) fail("{}: an input cannot be an output too", outputs[i].string());
    if (std::ranges::any_of(outputs.first(i), same)) fail("{}: it is named for two outputs", outputs[i].string());
  }
}

OutputFile::OutputFile(fs::path path, std::optional<OutputKind> kind) : path_(std::move(path)), kind_(kind) {
  std::error_code error;
  is_stream_ = is_character_file(path_, error) || is_fifo(path_, error);
  if (const auto target = canonical(path_, error); !error && !is_stream_ && is_symlink(path_, error)) path_ = target;
  if (!is_stream_) check_replaceable();
  const int descriptor = is_stream_ ? open(path_.c_str(), O_WRONLY | O_CLOEXEC) : open_draft();
  if (descriptor >= 0) file_ = fdopen(descriptor, "wb");
  check(file_ != nullptr);
}

OutputFile::~OutputFile() {
  if (file_) std::fclose(file_);
  drop_draft();
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) fail("{}: cannot write: {}", path_.string(), std::generic_category().message(errno));
}

void OutputFile::check_replaceable() const {
  if (!is_present(path_)) return;
  if (std::error_code ignored; !is_regular_file(path_, ignored))
    fail("{}: cannot write: it is no regular file, pipe or terminal", path_.string());
  if (kind_ && file_size(path_) > 0 && !kind_->includes(path_))
    fail("{}: this file is not {}, so it is not replaced; name another, or remove it first", path_.string(),
         kind_->name);
  check(access(path_.c_str(), W_OK) == 0);
}

// A file with no name goes with the process, however that ends. NFS and Lustre have none such.
int OutputFile::open_draft() {
  const mode_t mode = is_present(path_) ? 0600 : 0666;
  const int unnamed = open(absolute(path_).parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (unnamed >= 0 && access(link_to(unnamed).c_str(), F_OK) == 0) return unnamed;
  if (unnamed >= 0) close(unnamed);
  name_draft();
  const int named = open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (named < 0) replace_named_draft(draft_.c_str(), nullptr);
  return named;
}

void OutputFile::name_draft() {
  for (const int signal : {SIGHUP, SIGINT, SIGTERM})
    if (struct sigaction old{}; sigaction(signal, nullptr, &old) == 0 && old.sa_handler == SIG_DFL)
      std::signal(signal, remove_drafts_and_end);
  draft_ = path_.parent_path() / fmt::format(".ferry-{}-{:x}.part", getpid(), std::random_device{}());
  replace_named_draft(nullptr, draft_.c_str());
}

void OutputFile::drop_draft() {
  if (draft_.empty()) return;
  unlink(draft_.c_str());
  replace_named_draft(draft_.c_str(), nullptr);
  draft_.clear();
}

void OutputFile::append(std::string_view bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
}

void OutputFile::write(Index offset, std::string_view bytes) {
  check(fseeko(file_, offset, SEEK_SET) == 0);
  append(bytes);
}

void OutputFile::finish() {
  check(std::fflush(file_) == 0);
  if (is_stream_) return check(std::fclose(std::exchange(file_, nullptr)) == 0);
  check_replaceable();  // again, as hours may have passed
  const int descriptor = fileno(file_);
  if (struct stat old{}; stat(path_.c_str(), &old) == 0) {
    // What the old file's group could do must not pass to another group.
    const bool same_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, -1, old.st_gid) == 0;
    fchmod(descriptor, old.st_mode & (same_group ? 0777 : 0707));
  }
  check(fsync(descriptor) == 0 || errno == EINVAL);
  if (draft_.empty()) {
    name_draft();
    check(linkat(AT_FDCWD, link_to(descriptor).c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  }
  check(std::fclose(std::exchange(file_, nullptr)) == 0);
  check(std::rename(draft_.c_str(), path_.c_str()) == 0);
  drop_draft();
}

void write_file(const fs::path& path, std::string_view content) {
  OutputFile file{path};
  file.append(content);
  file.finish();
}

}  // namespace ferry
