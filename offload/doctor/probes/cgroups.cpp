// The limits that a scheduler or container puts on this process. A cgroup's path may name a user, so none is told.
#include "offload/doctor/probes/probes.hpp"

namespace ferry::doctor {
namespace {

std::string text_of(const std::string& path) { return read_file(path, 1 << 20).text; }

// In thousandths of a CPU. Version 2 has both numbers in one file.
std::optional<std::uint64_t> cpu_quota(const std::string& folder) {
  const Strings parts = words(cat(text_of(folder + "/cpu.max"), " ", text_of(folder + "/cpu.cfs_quota_us"), " ",
                                  text_of(folder + "/cpu.cfs_period_us")));
  const auto quota = parts.size() == 2 ? to_number(parts[0]) : std::nullopt;
  const std::uint64_t period = quota ? to_number(parts[1]).value_or(0) : 0;
  return period ? std::optional(quota.value_or(0) * 1000 / period) : std::nullopt;
}

}  // namespace

void probe_cgroups(const std::string& root) {
  std::map<std::string, std::uint64_t> tightest;
  const auto note = [&](const char* name, std::optional<std::uint64_t> limit) {
    if (limit && (!tightest.contains(name) || *limit < tightest[name])) tightest[name] = *limit;
  };
  // Each line is "NUMBER:CONTROLLERS:PATH", with no controllers in version 2. The limits of all ancestors hold too.
  for (const std::string& line : split(text_of(root + "/proc/self/cgroup"), '\n')) {
    const std::size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    std::string folder = cat(root, "/sys/fs/cgroup/", line.substr(first + 1, second - first - 1));
    for (const std::string& step : split(line.substr(second + 1), '/')) {
      folder += "/" + step;
      for (const char* file : {"/memory.max", "/memory.limit_in_bytes"})
        note("memory", to_number(text_of(folder + file)));
      note("processes", to_number(text_of(folder + "/pids.max")));
      note("cpu", cpu_quota(folder));
    }
  }
  for (const std::string& line : split(text_of(root + "/proc/self/mounts"), '\n'))
    if (const std::vector<int> size = version_after(line, "size="); contains(line, " /dev/shm ") && !size.empty())
      tightest["shm"] = std::uint64_t{1024} * size[0];
  for (const auto& [name, value] : tightest) emit("limit", {{"name", name}, {"value", value}});
}

}  // namespace ferry::doctor
