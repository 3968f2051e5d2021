#include "offload/files/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <tuple>
#include <utility>

#include "offload/text.hpp"

namespace ferry {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

// O_NONBLOCK, or opening a named pipe would wait for ever.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) {
    const std::string reason = last_error();
    std::error_code ignored;
    const bool broken = is_symlink(path_, ignored) && !exists(path_, ignored);
    fail("{}: {}", path_.string(), broken ? "a symbolic link to nothing" : reason);
  }
  try {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) fail("{}: not a regular file", path_.string());
    size_ = status.st_size;
    if (size_ < 1024 && read_text(0, size_).starts_with("version https://git-lfs"))
      fail("{}: this is a Git LFS pointer, not the file itself; run \"git lfs pull\" in its repository",
           path_.string());
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(Index offset, Index bytes, void* to) const {
  for (Index done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail("{}: {}", path_.string(), last_error());
    if (got == 0) fail("{}: truncated: it ends before byte {}", path_.string(), offset + bytes);
    done += got;
  }
}

std::string InputFile::read_text(Index offset, Index bytes) const {
  std::string text(bytes, '\0');
  read(offset, bytes, text.data());
  return text;
}

void InputFile::drop_from_cache() const { posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); }

MappedFile::MappedFile(std::filesystem::path path)
    : file_(std::move(path)),
      stamp_(stamp()),
      start_(mmap(nullptr, file_.size(), PROT_READ, MAP_SHARED, file_.descriptor_, 0)) {
  if (start_ == MAP_FAILED) fail("{}: it cannot be mapped: {}", file_.path_.string(), last_error());
}

MappedFile::~MappedFile() { munmap(start_, file_.size()); }

const std::byte* MappedFile::page_in(Index offset, Index bytes) const {
  check();
  if (offset + bytes > file_.size())
    fail("{}: truncated: it ends before byte {}", file_.path_.string(), offset + bytes);
  const auto* first = static_cast<const std::byte*>(start_) + offset;
  const Index page = sysconf(_SC_PAGESIZE);
  for (Index done = 0; done < bytes; done += page)
    std::ignore = std::byte{*static_cast<const volatile std::byte*>(first + done)};
  return first;
}

std::array<Index, 3> MappedFile::stamp() const {
  struct stat status{};
  if (fstat(file_.descriptor_, &status) != 0) fail("{}: {}", file_.path_.string(), last_error());
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void MappedFile::check() const {
  if (stamp() != stamp_) fail("{}: the file has changed since it was opened; open it again", file_.path_.string());
}

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

WatchedFiles::Stamp WatchedFiles::stamp_of(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return {Index(status.st_ino), status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void WatchedFiles::check() const {
  for (const auto& [path, stamp] : stamps_)
    if (stamp_of(path) != stamp) fail("{}: the file changed while it was being read", path.string());
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  // The text may be no UTF-8, or be cut within a character.
  std::string safe{text.substr(0, kLongest)};
  if (fmt::format("{:?}", safe).find("\\x") != std::string::npos)
    std::replace_if(safe.begin(), safe.end(), [](unsigned char c) { return c > 0x7F; }, '?');
  std::replace_if(safe.begin(), safe.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text.size() > kLongest ? safe + "..." : safe;
}

}  // namespace ferry
