// Variables that turn offload off, disguise GPUs, or slow them.
#include <algorithm>

#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

enum class Active { unless_zero, unless_100, if_nonzero, if_zero, if_not_empty };

struct SlowVariable {
  std::string_view name;
  Active active;
  std::optional<Vendor> vendor;
  const char* effect;
};

constexpr SlowVariable slow_variables[] = {
    {"HSA_DISABLE_CACHE", Active::unless_zero, Vendor::amd, "makes GPU memory uncached, as any value but 0 does"},
    {"HSA_ENABLE_SDMA", Active::if_zero, Vendor::amd, "turns the copy engines off, so copies take compute units"},
    {"HSA_ENABLE_PEER_SDMA", Active::if_zero, Vendor::amd, "turns the copy engines off between GPUs"},
    {"HSA_CU_MASK", Active::if_not_empty, Vendor::amd, "withholds compute units"},
    {"ROC_GLOBAL_CU_MASK", Active::if_not_empty, Vendor::amd, "withholds compute units from HIP"},
    {"HSA_TOOLS_LIB", Active::if_not_empty, Vendor::amd, "loads a profiler or debugger into every GPU program"},
    {"HSA_ENABLE_INTERRUPT", Active::if_zero, Vendor::amd, "makes every wait spin on a CPU"},
    {"HSA_DISABLE_FRAGMENT_ALLOCATOR", Active::if_nonzero, Vendor::amd, "sends every small allocation to the driver"},
    {"HIP_FORCE_DEV_KERNARG", Active::if_zero, Vendor::amd,
     "keeps kernels' arguments in host memory, so each starts later"},
    {"ROCBLAS_LAYER", Active::if_nonzero, Vendor::amd, "makes rocBLAS log every call"},
    {"AMD_SERIALIZE_KERNEL", Active::if_nonzero, Vendor::amd, "makes HIP wait around every kernel"},
    {"AMD_SERIALIZE_COPY", Active::if_nonzero, Vendor::amd, "makes HIP wait around every copy"},
    {"AMD_LOG_LEVEL", Active::if_nonzero, Vendor::amd, "makes HIP log as it runs"},
    {"HIP_LAUNCH_BLOCKING", Active::if_nonzero, Vendor::amd, "makes every HIP launch synchronous"},
    {"CUDA_LAUNCH_BLOCKING", Active::if_nonzero, Vendor::nvidia, "makes every CUDA launch synchronous"},
    {"CUDA_FORCE_PTX_JIT", Active::if_nonzero, Vendor::nvidia,
     "ignores compiled kernels, and fails where there is no PTX"},
    {"CUDA_DISABLE_PTX_JIT", Active::if_nonzero, Vendor::nvidia, "fails any kernel that has only PTX for this GPU"},
    {"CUDA_DEVICE_WAITS_ON_EXCEPTION", Active::if_nonzero, Vendor::nvidia, "turns a kernel's fault into a hang"},
    {"CUDA_INJECTION64_PATH", Active::if_not_empty, Vendor::nvidia, "loads a profiler into every GPU program"},
    {"CUBLAS_LOGINFO_DBG", Active::if_nonzero, Vendor::nvidia, "makes cuBLAS log every call"},
    {"CUDA_CACHE_DISABLE", Active::if_nonzero, Vendor::nvidia, "compiles PTX again at every start"},
    {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", Active::unless_100, Vendor::nvidia, "withholds compute units under MPS"},
    {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", Active::if_not_empty, Vendor::nvidia, "withholds GPU memory under MPS"},
    {"LIBOMPTARGET_INFO", Active::if_nonzero, {}, "makes libomptarget log as it runs"},
    {"LIBOMPTARGET_DEBUG", Active::if_nonzero, {}, "makes a debug build of libomptarget log every call"},
    {"LIBOMPTARGET_DEVICE_RTL_DEBUG", Active::if_nonzero, {}, "turns on the device runtime's checks"},
    {"LIBOMPTARGET_PROFILE", Active::if_not_empty, {}, "makes libomptarget time every call"},
    {"LIBOMPTARGET_RECORD", Active::if_nonzero, {}, "saves the GPU's memory around every kernel"},
    {"LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD", Active::if_zero, {}, "sends every small allocation to the driver"},
    {"OMP_NUM_TEAMS", Active::if_nonzero, {}, "caps the teams of every kernel, which may leave compute units idle"},
    {"OMP_TEAMS_THREAD_LIMIT", Active::if_nonzero, {}, "caps the threads of every team, and Ferry refuses a low cap"},
    {"NCCL_P2P_DISABLE", Active::if_nonzero, {}, "keeps collectives off the links between GPUs"},
    {"NCCL_SHM_DISABLE", Active::if_nonzero, {}, "keeps collectives out of shared memory"},
    {"NCCL_IB_DISABLE", Active::if_nonzero, {}, "keeps collectives off InfiniBand"},
};

bool is_active(Active active, const std::string& value) {
  switch (active) {
    case Active::unless_zero:
      return value != "0";
    case Active::unless_100:
      return !value.empty() && to_number(value) != 100U;
    case Active::if_nonzero:
      return !trim(value).empty() && to_number(value) != 0U && lower(value) != "false";
    case Active::if_zero:
      return value == "0";
    case Active::if_not_empty:
      return !value.empty();
  }
  return false;
}

void check_openmp_variables(const Node& node, Findings& findings) {
  if (const std::string* value = node.facts.variable("OMP_TARGET_OFFLOAD")) {
    const std::string policy = lower(trim(*value)), said = setting(node, "OMP_TARGET_OFFLOAD");
    if (policy == "disabled") {
      findings.add("offload-disabled", error, said + " runs every target region on the host.",
                   "unset OMP_TARGET_OFFLOAD");
    } else if (!is_among({"", "default", "mandatory"}, policy)) {
      findings.add("offload-disabled", warning,
                   said + " is not understood, so a run may fall back to the host unnoticed.",
                   "export OMP_TARGET_OFFLOAD=mandatory");
    }
  }
  if (const std::string* value = node.facts.variable("OMP_DEFAULT_DEVICE")) {
    const auto device = to_number(*value);
    const std::size_t count = node.visible.size();
    if (!device || *device >= std::max<std::size_t>(count, 1))
      findings.add("default-device", device && count ? error : warning,
                   cat(setting(node, "OMP_DEFAULT_DEVICE"), " names no GPU: ", count, " visible, numbered from 0."),
                   "unset OMP_DEFAULT_DEVICE");
  }
}

void check_override(const Node& node, Findings& findings, const std::string& name, const std::string& value) {
  const std::string said = setting(node, name), target = override_target(value), unset = "unset " + quote(name);
  const auto affected = gpus_where(node, [&](const Gpu& gpu) { return gpu.override_variable == name; });
  if (target.empty()) {
    findings.add("gfx-override", affected.empty() ? warning : error,
                 said + " is not three dotted decimals such as 10.3.0, so ROCr will not start.", unset);
    return;
  }
  if (!node.has(Vendor::amd))
    findings.add("gfx-override", warning, cat(said, " will make an AMD GPU claim to be ", target, ", whatever it is."),
                 unset);
  Groups by_arch;
  for (const int gpu : affected)
    if (node.gpus[gpu].visible && !is_among({"", target}, node.gpus[gpu].arch))
      by_arch[node.gpus[gpu].arch].push_back(gpu);
  for (const auto& [arch, gpus] : by_arch) {
    const std::string claim = cat(said, " makes ", name_gpus(gpus), " (", arch, ") claim to be ", target);
    if (same_amd_family(arch, target)) {
      findings.add("gfx-override", note,
                   cat(claim, ". Code for ", target, " runs, and code built for ", arch, " no longer does."),
                   cat(unset, "  # once everything is built with --offload-arch=", arch));
    } else {
      findings.add("gfx-override", error, claim + ", whose code it cannot run: expect memory faults or a GPU reset.",
                   cat(unset, "  # for one node only, there is HSA_OVERRIDE_GFX_VERSION_<node>"));
    }
  }
}

void check_xnack(const Node& node, Findings& findings) {
  const std::string* value = node.facts.variable("HSA_XNACK");
  if (value && *value != "0" && *value != "1")
    findings.add("xnack", warning, setting(node, "HSA_XNACK") + " is ignored: only 0 and 1 count.",
                 "unset HSA_XNACK  # or set it to 0 or 1");
  if (needs_unified_memory(node) || std::any_of(node.images.begin(), node.images.end(),
                                                [](const Image& image) { return contains(image.arch, "xnack+"); }))
    return;
  if (value && *value == "1") {
    findings.add("xnack", warning,
                 "HSA_XNACK=1 asks for retried page faults, which slow kernels and on MI300A stop maps from copying. "
                 "Only unified shared memory and xnack+ code need it.",
                 "unset HSA_XNACK  # unless the program needs it");
  } else if (const auto on = gpus_where(node, [&](const Gpu& gpu) { return xnack_is_on(node, gpu); }); !on.empty()) {
    findings.add("xnack", note,
                 cat("XNACK is on for ", name_gpus(on), " by the kernel's default, which slows kernels."),
                 "export HSA_XNACK=0  # unless the program uses unified shared memory");
  }
}

}  // namespace

void check_environment(const Node& node, Findings& findings) {
  check_openmp_variables(node, findings);
  check_visibility(node, findings);
  if (may_matter(node, Vendor::amd)) {
    for (const auto& [name, value] : node.facts.environment)
      if (name == "HSA_OVERRIDE_GFX_VERSION" || name.starts_with("HSA_OVERRIDE_GFX_VERSION_"))
        check_override(node, findings, name, value);
    check_xnack(node, findings);
  }
  for (const SlowVariable& slow : slow_variables)
    if (const std::string* value = node.facts.variable(slow.name); value && is_active(slow.active, *value))
      findings.add("slow-variable", !slow.vendor || may_matter(node, *slow.vendor) ? warning : note,
                   cat(setting(node, slow.name), " ", slow.effect, "."), cat("unset ", slow.name));
}

bool is_read_by_findings(std::string_view variable) {
  for (const SlowVariable& slow : slow_variables)
    if (variable == slow.name) return true;
  if (std::ranges::count(rank_variables, variable)) return true;
  return variable.starts_with("HSA_OVERRIDE_GFX_VERSION") ||
         is_among(
             words("OMP_TARGET_OFFLOAD OMP_DEFAULT_DEVICE ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES "
                   "CUDA_VISIBLE_DEVICES HSA_XNACK ROCM_PATH LD_LIBRARY_PATH LD_PRELOAD KMP_DUPLICATE_LIB_OK "
                   "GPU_MAX_HW_QUEUES LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES APPTAINER_CONTAINER SINGULARITY_CONTAINER "
                   "OMPI_COMM_WORLD_LOCAL_SIZE MPI_LOCALNRANKS PALS_LOCAL_SIZE SLURM_STEP_TASKS_PER_NODE "
                   "SLURM_NTASKS_PER_NODE SLURM_GPUS_ON_NODE MPICH_GPU_SUPPORT_ENABLED CRAY_MPICH_VERSION "
                   "CRAY_ACCEL_TARGET PE_ENV GPU_DEVICE_ORDINAL CUDA_DEVICE_ORDER CUDA_MPS_PIPE_DIRECTORY "
                   "NVIDIA_VISIBLE_DEVICES VK_DRIVER_FILES VK_ICD_FILENAMES VK_LOADER_DRIVERS_SELECT "
                   "VK_LOADER_DRIVERS_DISABLE"),
             variable);
}

}  // namespace ferry::doctor
