// Preloaded, it makes the file system do what a test cannot arrange. Each variable turns on one thing.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <string_view>
#include <utility>

#pragma GCC visibility push(default)
extern "C" {

// FAKE_NO_UNNAMED_FILES: as on NFS and Lustre.
int open(const char* file, int oflag, ...) {
  std::va_list more;
  va_start(more, oflag);
  const mode_t mode = va_arg(more, mode_t);
  va_end(more);
  if (std::getenv("FAKE_NO_UNNAMED_FILES") && (oflag & O_TMPFILE) == O_TMPFILE) return errno = EOPNOTSUPP, -1;
  return openat(AT_FDCWD, file, oflag, mode);
}

// FAKE_NO_RENAME: nothing can take a name that ends so.
int rename(const char* from, const char* to) {
  if (const char* name = std::getenv("FAKE_NO_RENAME"); name && std::string_view{to}.ends_with(name))
    return errno = EIO, -1;
  return reinterpret_cast<decltype(&rename)>(dlsym(RTLD_NEXT, "rename"))(from, to);
}

// FAKE_REPLACED and FAKE_REPLACEMENT: the one file takes the other's place as the first output is finished.
int fsync(int fd) {
  static bool first = true;
  if (const char *from = std::getenv("FAKE_REPLACEMENT"), *to = std::getenv("FAKE_REPLACED");
      from && to && std::exchange(first, false))
    rename(from, to);
  return fdatasync(fd);
}
}
#pragma GCC visibility pop
