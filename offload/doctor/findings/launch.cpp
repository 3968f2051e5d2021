// How the job was placed on the node: ranks, cores and queues.
#include <algorithm>

#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

struct Ranks {
  int count = 1;
  std::string variable;
};

// Slurm writes "4(x2),3" for several nodes. The first number serves.
std::optional<int> leading_number(const Node& node, std::string_view variable) {
  const std::string* value = node.facts.variable(variable);
  const std::vector<int> numbers = value ? version_after(trim(*value), "") : std::vector<int>{};
  return numbers.empty() ? std::nullopt : std::optional(numbers[0]);
}

Ranks local_ranks(const Node& node) {
  for (const char* variable : {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE",
                               "SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"})
    if (const auto count = leading_number(node, variable)) return {*count, variable};
  return {};
}

// Whether two lists such as "0-7,64-71" have a CPU in common.
bool overlap(const std::string& a, const std::string& b) {
  const auto bounds = [](const std::string& range) {
    const std::size_t dash = range.find('-');
    return std::pair{to_number(range.substr(0, dash)).value_or(0), to_number(range.substr(dash + 1)).value_or(~0ULL)};
  };
  for (const std::string& left : split(a, ','))
    for (const std::string& right : split(b, ','))
      if (bounds(left).first <= bounds(right).second && bounds(right).first <= bounds(left).second) return true;
  return false;
}

void check_affinity(const Node& node, Findings& findings) {
  const std::string& allowed = node.system.allowed_cpus;
  const auto is_near = [&](int gpu) {
    return node.gpus[gpu].bus.local_cpus.empty() || overlap(allowed, node.gpus[gpu].bus.local_cpus);
  };
  if (allowed.empty() || node.visible.empty() || std::any_of(node.visible.begin(), node.visible.end(), is_near)) return;
  const PciDevice& bus = node.gpus[node.visible[0]].bus;
  findings.add(
      "cpu-affinity", warning,
      cat("This process may run on CPUs ", allowed, ", none of them near ", name_gpus(node.visible), ": ",
          located(node, bus.directory), "/local_cpulist is ", bus.local_cpus, "."),
      cat("taskset -c ", quote(bus.local_cpus), " PROGRAM  # under Slurm: --gpus-per-task=1 --gpu-bind=closest"));
}

void check_queues(const Node& node, Findings& findings, const Ranks& ranks) {
  const std::string fix =
      "export GPU_MAX_HW_QUEUES=2 LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES=2  # or run fewer processes on each GPU";
  int fewest_slots = node.gpus.empty() ? 24 : 0;  // no GPU has more
  for (std::size_t i = 0; i < node.gpus.size(); ++i) {
    const Gpu& gpu = node.gpus[i];
    const int slots = gpu.arch == "gfx90a" ? std::min(gpu.queue_slots, 21) : gpu.queue_slots;  // as measured on MI250
    if (slots && gpu.visible && (!fewest_slots || slots < fewest_slots)) fewest_slots = slots;
    if (slots && gpu.queues > slots)
      findings.add("queues-oversubscribed", warning,
                   cat("Processes under ", located(node, "/sys/class/kfd/kfd/proc"), " hold ", gpu.queues,
                       " compute queues on GPU ", i, ", which has room for ", slots,
                       ". They now take turns, even the idle ones."),
                   fix);
  }
  // The ranks are taken to spread over all the node's GPUs, those hidden from this one included.
  const auto gpus = static_cast<std::int64_t>(std::max<std::size_t>(node.gpus.size() + node.system.confined.size(), 1));
  const std::int64_t sharing = node.gpus.empty() ? 1 : std::max<std::int64_t>((ranks.count + gpus - 1) / gpus, 1);
  for (const char* variable : {"GPU_MAX_HW_QUEUES", "LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES"}) {
    const auto each = leading_number(node, variable);
    if (fewest_slots && (each || sharing > 1) && sharing * each.value_or(4) > fewest_slots)
      findings.add("queues-oversubscribed", warning,
                   cat(each ? setting(node, variable) : "The default of 4 queues a process",
                       sharing > 1 ? cat(" with ", setting(node, ranks.variable)) : "", " allows ",
                       sharing * each.value_or(4), " queues on a GPU with room for ", fewest_slots, "."),
                   fix);
  }
}

void check_ranks(const Node& node, Findings& findings, const Ranks& ranks) {
  if (ranks.count < 2) return;
  const std::string said = setting(node, ranks.variable);
  if (node.visible.size() > 1 && !node.facts.variable("OMP_DEFAULT_DEVICE"))
    findings.add("ranks-unbound", note,
                 cat("With ", said, " each rank sees ", node.visible.size(),
                     " GPUs. All will use the first, unless the program chooses by local rank."),
                 "In a wrapper for each rank: export OMP_DEFAULT_DEVICE=$SLURM_LOCALID  # or srun --gpus-per-task=1 "
                 "--gpu-bind=closest");
  const auto withheld = gpus_where(node, [](const Gpu& gpu) { return gpu.layers[driver_layer] == State::hidden; });
  const auto open = static_cast<int>(node.gpus.size() - withheld.size());
  if ((!withheld.empty() || !node.system.confined.empty()) && open > 0 &&
      open < leading_number(node, "SLURM_GPUS_ON_NODE").value_or(ranks.count))
    findings.add("ranks-isolated", warning,
                 cat("With ", said, ", a cgroup lets this rank open only ", open,
                     " of the job's GPUs. MPI on device buffers may abort, or go through the host."),
                 "srun --gpu-bind=none  # and choose the GPU by local rank");
}

void check_cray(const Node& node, Findings& findings) {
  if (node.facts.variable("PE_ENV") && !node.facts.variable("CRAY_ACCEL_TARGET"))
    findings.add("no-device-code", note,
                 "CRAY_ACCEL_TARGET is unset, so Cray's compiler wrappers build no device code.",
                 "module avail craype-accel  # then load the one for this GPU");
  const std::string* support = node.facts.variable("MPICH_GPU_SUPPORT_ENABLED");
  const bool enabled = support && *support == "1";
  const bool cray_mpi = !linked(node, "libmpi_cray").empty() || !linked(node, "libmpi_gnu").empty() ||
                        !linked(node, "libmpi_amd").empty() || !linked(node, "libmpi_nvidia").empty();
  if (!enabled && (cray_mpi || node.facts.variable("CRAY_MPICH_VERSION")))
    findings.add("mpi-gpu-support", cray_mpi ? warning : note,
                 "MPICH_GPU_SUPPORT_ENABLED is not 1, so Cray MPICH will not take device buffers.",
                 "export MPICH_GPU_SUPPORT_ENABLED=1");
  if (enabled && cray_mpi && linked(node, "libmpi_gtl_").empty())
    findings.add(
        "mpi-gpu-support", warning,
        cat("MPICH_GPU_SUPPORT_ENABLED=1, but ", node.facts.binary, " links no libmpi_gtl library, which that needs."),
        "Relink with a craype-accel module loaded, or add -lmpi_gtl_hsa (AMD) or -lmpi_gtl_cuda (NVIDIA).");
}

}  // namespace

void check_launch(const Node& node, Findings& findings) {
  const Ranks ranks = local_ranks(node);
  check_affinity(node, findings);
  check_queues(node, findings, ranks);
  check_ranks(node, findings, ranks);
  check_cray(node, findings);
}

}  // namespace ferry::doctor
