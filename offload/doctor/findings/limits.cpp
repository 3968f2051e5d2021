// What the process may use: its own limits, and those of its control groups.
#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

struct Limit {
  const char* flag;
  std::int64_t enough;
  const char* need;
};

constexpr Limit limits[] = {
    {"v", INT64_MAX, "reserve address space for all of the GPUs' and the host's memory"},
    {"d", INT64_MAX, "map large ranges of memory"},
    {"l", 64, "pin host memory"},
    {"n", 256, "open several files for each GPU"},
    {"u", 256, "start threads of their own"},
    {"s", 1024, "give their threads stacks of this size"},
};

void check_ulimits(const Node& node, Findings& findings) {
  const auto fails = [&](Vendor vendor) {
    return node.has(vendor) && node.runtime(vendor) && !node.runtime(vendor)->started();
  };
  const bool some_fail = fails(Vendor::amd) || fails(Vendor::nvidia);
  for (const Record* set : node.records("paths", "limit"))
    for (const Limit& limit : limits)
      if (set->text("flag") == limit.flag && set->number("value") < limit.enough)
        findings.add("resource-limit", some_fail ? warning : note,
                     cat("ulimit -", limit.flag, " is ", set->text("value"), ", and GPU runtimes ", limit.need, "."),
                     cat("ulimit -", limit.flag, " hard  # if that is no higher, the batch system has set it"));
}

// In a list such as "0-7,64".
std::int64_t count_cpus(const std::string& list) {
  std::uint64_t count = 0;
  for (const std::string& range : split(list, ',')) {
    const std::size_t dash = range.find('-');
    count += to_number(range.substr(dash + 1)).value_or(0) - to_number(range.substr(0, dash)).value_or(0) + 1;
  }
  return static_cast<std::int64_t>(count % (1 << 20));
}

void check_cgroup(const Node& node, Findings& findings, const std::string& name, std::int64_t value) {
  const std::int64_t cpus = count_cpus(node.system.allowed_cpus);
  if (name == "cpu" && value / 1000 < cpus) {
    findings.add("cgroup-limit", value < 1000 ? warning : note,
                 cat("A cgroup allows ", value / 10, "% of one CPU's time, though this process may run on ", cpus,
                     ". Once that is spent, all its threads stop, and the GPU waits."),
                 value < 1000 ? "Ask for a whole CPU or more: the container's --cpus."
                              : cat("export OMP_NUM_THREADS=", value / 1000, "  # or ask for more CPUs"));
  } else if (name == "memory" && value < std::int64_t{2} << 30) {
    findings.add("cgroup-limit", warning,
                 cat("A cgroup allows ", name_bytes(value),
                     " of memory, pinned memory and the GPU's libraries included. Past that a process is killed."),
                 "Ask for more: srun --mem=16G, or the container's --memory.");
  } else if (name == "processes" && value < 256) {
    findings.add("cgroup-limit", value < cpus + 16 ? warning : note,
                 cat("A cgroup allows ", value, " threads in all, and GPU runtimes start threads of their own."),
                 "Ask for more: the container's --pids-limit, or systemd's TasksMax.");
  } else if (name == "shm" && value < 1 << 30 && node.visible.size() > 1) {
    findings.add("cgroup-limit", warning,
                 cat("/dev/shm holds ", name_bytes(value), ", and MPI, NCCL and RCCL keep their buffers there."),
                 "Start the container with --shm-size=1g or more, or with --ipc=host.");
  }
}

}  // namespace

void check_limits(const Node& node, Findings& findings) {
  check_ulimits(node, findings);
  for (const Record* limit : node.records("cgroups", "limit"))
    check_cgroup(node, findings, limit->text("name"), limit->number("value", INT64_MAX));
}

}  // namespace ferry::doctor
