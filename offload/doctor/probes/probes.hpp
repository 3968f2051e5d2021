// The bodies of the child processes. Each may crash or hang, and tells what it finds through `emit`.
#pragma once

#include "offload/doctor/facts.hpp"

namespace ferry::doctor {

/// Reads the system under `root`, except the questions in `skipped`, which hung before.
void probe_files(const std::string& root, const Strings& skipped);
/// Finds the GPU runtimes and the compiler without loading or running them.
void probe_paths();
/// The limits of the process's control groups, and the size of /dev/shm, under `root`.
void probe_cgroups(const std::string& root);
/// The clocks, power and memory errors of NVIDIA's GPUs.
void probe_nvml();
/// What the Vulkan loader shows.
void probe_vulkan();
/// The names that a snapshot must not hold.
void probe_identity();
/// Loads the library at `path` and, for `kind` "hsa", "cuda" or "hip", lists its devices.
void probe_runtime(const std::string& kind, const std::string& path);
/// Lists the device code of a file and, if asked, that of the libraries it loads. Runs none of them.
void probe_binary(const std::string& path, bool with_libraries, int seconds);

/// Empty if there is no such file.
std::string real_path(const std::string& path);
/// The first `limit` bytes of a regular file. Anything else gives EISDIR or ESPIPE, unopened.
File read_file(const std::string& path, std::size_t limit);
/// Emits a "library" record: the `name` asked for, its real path, and the version of its installation.
void emit_library(const std::string& name, const std::string& path);
Fields own_environment();

}  // namespace ferry::doctor
