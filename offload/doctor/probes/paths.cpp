#include <dlfcn.h>
#include <elf.h>
#include <pwd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "offload/doctor/probes/probes.hpp"

namespace ferry::doctor {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// The folders that the loader searches: those of LD_LIBRARY_PATH, then its own.
Strings loader_directories() {
  void* self = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo size{};
  if (!self || dlinfo(self, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> storage(size.dls_size / sizeof size + 1, size);
  if (dlinfo(self, RTLD_DI_SERINFO, storage.data()) != 0) return {};
  Strings directories;
  const Dl_serpath* paths = storage[0].dls_serpath;
  for (unsigned i = 0; i < storage[0].dls_cnt; ++i) directories.emplace_back(paths[i].dls_name);
  return directories;
}

// The loader passes over a 32-bit library, and stops at any other file of the right name, however broken.
std::string first_library(const Strings& directories, const Strings& names) {
  for (const std::string& directory : directories)
    for (const std::string& name : names) {
      const std::string path = cat(directory.empty() ? "." : directory, "/", name);
      const File head = read_file(path, EI_NIDENT);
      const bool narrow = head.text.size() == EI_NIDENT && head.text.starts_with(ELFMAG) && head.text[EI_CLASS] == 1;
      if (!real_path(path).empty() && !narrow) return path;
    }
  return "";
}

// Where dlopen(name) would go. Asking dlopen would run the library's constructors, and lose the path if they crash.
std::string find_library(const Strings& names, const std::string& cache) {
  Strings directories = split(variable("LD_LIBRARY_PATH"), ':');
  for (const std::string& name : names) {
    const std::string ending = "/" + name + '\0';
    for (std::size_t at = 0; (at = cache.find(ending, at)) != std::string::npos; ++at) {
      const std::size_t start = cache.rfind('\0', at) + 1;
      directories.push_back(cache.substr(start, at - start));
    }
  }
  for (const std::string& directory : loader_directories()) directories.push_back(directory);
  return first_library(directories, names);
}

std::string find_program(const std::string& name) {
  if (contains(name, "/")) return access(name.c_str(), X_OK) == 0 ? name : "";
  for (const std::string& directory : split(variable("PATH"), ':'))
    if (std::string path = cat(directory, "/", name); access(path.c_str(), X_OK) == 0) return path;
  return "";
}

// Those that are not unlimited, by ulimit's flags and in its units.
void emit_limits() {
  const auto one = [](const char* flag, auto resource, rlim_t unit) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      emit("limit", {{"flag", flag}, {"value", limit.rlim_cur / unit}});
  };
  one("v", RLIMIT_AS, 1024), one("d", RLIMIT_DATA, 1024), one("l", RLIMIT_MEMLOCK, 1024);
  one("n", RLIMIT_NOFILE, 1), one("u", RLIMIT_NPROC, 1), one("s", RLIMIT_STACK, 1024);
}

std::string host_name() {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, sizeof host - 1);
  return host;
}

}  // namespace

void emit_library(const std::string& name, const std::string& path) {
  const std::string real = real_path(path);
  if (real.empty()) return;
  // A ROCm installation keeps its release in .info/version, one or two folders above its libraries.
  std::string root, release;
  for (const std::string& above : {directory_of(directory_of(real)), directory_of(directory_of(directory_of(real)))})
    if (const File file = read_file(above + "/.info/version", 64); root.empty() && !file.error) {
      root = above;
      release = trim(file.text);
    }
  emit("library", {{"name", name}, {"path", real}, {"file", file_name(real)}, {"other", root}, {"release", release}});
}

void probe_paths() {
  emit("host", {{"text", host_name()}});
  emit_limits();
  const std::string cache = read_file("/etc/ld.so.cache", 1 << 24).text;
  const std::string rocm = variable("ROCM_PATH");
  Strings usual_places = {"/opt/rocm/lib", "/usr/local/nvidia/lib64", "/usr/local/nvidia/lib", "/usr/lib/wsl/lib"};
  if (!rocm.empty()) {
    usual_places.insert(usual_places.begin(), rocm + "/lib");
    emit("rocm_path", {{"path", real_path(rocm)}});
  }
  for (const char* spellings :
       {"libhsa-runtime64.so.1", "libhsa-runtime64.so", "libcuda.so.1", "libcuda.so",
        "libamdhip64.so libamdhip64.so.7 libamdhip64.so.6 libamdhip64.so.5", "libomptarget.so"}) {
    const Strings names = words(spellings);
    if (const std::string path = find_library(names, cache); !path.empty()) {
      emit_library(names[0], path);
    } else if (const std::string off_path = first_library(usual_places, names); !off_path.empty()) {
      emit("off_path", {{"name", names[0]}, {"path", off_path}});
    }
  }
  const std::string chosen = variable("CXX");
  const bool is_clang = contains(file_name(chosen), "clang");
  if (const std::string path = find_program(is_clang ? chosen : "clang++"); !path.empty())
    emit("compiler", {{"path", path}, {"chosen", int{is_clang}}});
}

void probe_identity() {
  emit("name", {{"text", host_name()}});
  if (const passwd* user = getpwuid(getuid())) emit("name", {{"text", user->pw_name}});
}

Fields own_environment() {
  Fields environment;
  for (char** entry = environ; entry && *entry; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); equals != std::string_view::npos)
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

}  // namespace ferry::doctor
