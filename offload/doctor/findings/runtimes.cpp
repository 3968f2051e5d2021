// ROCr, the CUDA driver, HIP and the compiler: whether they are found, load, start and show the GPUs.
#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

constexpr int no_device = 100, stub_library = 34;  // the first is both CUDA's and HIP's

const char* library_name(Vendor vendor) { return vendor == Vendor::amd ? "libhsa-runtime64.so" : "libcuda.so"; }

const Record* path_record(const Node& node, std::string_view kind, std::string_view name) {
  for (const Record* record : node.records("paths", kind))
    if (record->text("name") == name) return record;
  return nullptr;
}

std::string put_on_path(const std::string& directory) {
  return cat("export LD_LIBRARY_PATH=", quote(directory), "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}");
}

// The Ryzen's own GPU needs no ROCm while a card from the other vendor does the work.
Severity losing_vendor(const Node& node, Vendor vendor) {
  const auto serious =
      gpus_where(node, [&](const Gpu& gpu) { return gpu.vendor == vendor && !is_integrated(gpu.arch); });
  return serious.empty() && node.any_gpu_works() ? note : losing_gpus(node);
}

void check_presence(const Node& node, Findings& findings, Vendor vendor) {
  const auto with = [&](bool reached) {
    return gpus_where(node, [&](const Gpu& gpu) {
      return gpu.vendor == vendor && (gpu.layers[openmp_layer] == State::ok) == reached;
    });
  };
  if (node.cut_short("paths")) return;
  if (!with(true).empty()) return;  // libomptarget has its own way to the runtime
  const std::string name = library_name(vendor);
  const Library* runtime = node.runtime(vendor);
  const bool needed = !with(false).empty();
  if (!runtime && needed) {
    const Record* elsewhere = path_record(node, "off_path", name + ".1");
    findings.add("runtime-missing", losing_vendor(node, vendor),
                 cat(name, ".1 is not on the library path (LD_LIBRARY_PATH and the loader's cache)",
                     elsewhere ? ", though there is " + elsewhere->text("path") : "", "."),
                 elsewhere ? put_on_path(directory_of(elsewhere->text("path")))
                 : vendor == Vendor::amd
                     ? "module load rocm  # or install ROCm's runtime"
                     : "Install the libraries of NVIDIA's driver. In a container: --gpus all, or --nv.");
  } else if (runtime && !path_record(node, "library", name)) {
    findings.add("runtime-link-missing", needed ? warning : note,
                 cat("LLVM's OpenMP opens ", name, ", which is not on the library path; only ", runtime->path(),
                     " is. Target regions will run on the host, silently."),
                 cat("mkdir -p ~/lib && ln -s ", quote(runtime->path()), " ~/lib/", name,
                     " && export LD_LIBRARY_PATH=~/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"));
  }
}

std::string cure(const Node& node, const Library& library, std::int64_t status) {
  // Out of memory, or for ROCr out of resources.
  if (const std::string lift = lift_memory_limits(node);
      !lift.empty() && status == (library.kind == "hsa" ? 0x1008 : 2))
    return lift + "  # or ask the batch system for no limit on virtual memory";
  if (library.kind != "cuda")
    return "Mend any fault of the driver or the environment first. Otherwise use a ROCm release that supports this GPU "
           "and kernel.";
  switch (status) {
    case 2:
      return "It ran out of memory. See with nvidia-smi what holds the GPU's, and ask the batch system for more of the "
             "host's.";
    case stub_library:
      return cat("Take ", quote(directory_of(library.path())),
                 " off LD_LIBRARY_PATH: it holds the toolkit's stub, which is for linking only.");
    case 802:
      return "sudo systemctl start nvidia-fabricmanager  # its version must be the driver's";
    case 803:
    case 804:
      return cat("The library does not match the kernel module ", node.system.nvidia_version,
                 ". Reboot after a driver update, and take any cuda/compat folder off LD_LIBRARY_PATH.");
    case 805:
      return "nvidia-cuda-mps-control -d  # or unset CUDA_MPS_PIPE_DIRECTORY";
    default:
      return "Mend any fault of the driver or the environment first. Otherwise run nvidia-smi, and: sudo modprobe "
             "nvidia-uvm";
  }
}

std::string cure_crash(const Node& node, const Library& library) {
  Strings sound;
  for (std::size_t i = 0; &library == node.library("hsa") && i < node.rocr.offered.size(); ++i)
    if (const Probe* alone = node.facts.probe(cat("alone ", i)); alone && alone->finished() && alone->last("device"))
      sound.push_back(cat(i));
  if (sound.empty())
    return cat("Replace ", quote(library.path()), " with another build, or put another first in LD_LIBRARY_PATH.");
  return cat("export ROCR_VISIBLE_DEVICES=", sound.size() == node.rocr.offered.size() ? sound[0] : join(sound, ","),
             "  # it starts when shown only such a GPU");
}

void check_library(const Node& node, Findings& findings, const Library& library) {
  const Probe& probe = *library.probe;
  const Vendor vendor = library.kind == "cuda" ? Vendor::nvidia : Vendor::amd;
  const Mask& mask = library.kind == "cuda" ? node.cuda : library.kind == "hip" ? node.hip : node.rocr;
  const bool essential = library.kind == "hsa" || library.kind == "cuda", used = !mask.offered.empty();
  const Severity severity = essential && used ? losing_vendor(node, vendor) : warning;
  const std::string& path = library.path();
  const std::string call = probe.last("step") ? probe.last("step")->text("call") : "loading";
  const std::string reinstall =
      cat("ldd -r ", quote(path), "  # then reinstall it, or take its folder off LD_LIBRARY_PATH");

  if (probe.end == Probe::End::timeout && !probe.finished()) {
    findings.add("runtime-hang", severity, cat(path, " hangs in ", call, ": it ", probe.fate(), "."),
                 "Look for a stuck GPU or driver in dmesg. If the node is merely slow to start, raise --timeout.");
  } else if (!probe.finished()) {
    findings.add("runtime-crash", severity, cat(path, " crashes in ", call, ": it ", probe.fate(), "."),
                 advice(probe, cure_crash(node, library)));
  } else if (const Record* unloadable = probe.last("unloadable")) {
    findings.add("runtime-broken", severity, cat(path, " cannot be loaded: ", unloadable->text("text"), "."),
                 reinstall);
  } else if (const Record* missing = probe.last("missing")) {
    findings.add("runtime-broken", severity, cat(path, " lacks ", missing->text("symbol"), "."), reinstall);
  } else if (const Record* failed = probe.last("failed")) {
    const std::int64_t status = failed->number("status", -1);
    const bool explained =
        status == no_device && (mask.chosen.empty() || (library.kind == "hip" && !node.any_gpu_works()));
    if (!explained)
      findings.add("runtime-failed", used || status == stub_library ? severity : note,
                   cat(path, ": ", failed->text("call"), " fails with status ", failed->text("status"),
                       failed->text("text").empty() ? "" : cat(" (", failed->text("text"), ")"), ".",
                       used ? "" : " No GPU of its vendor is in sight.",
                       node.facts.root.empty() ? "" : " Runtimes see this machine, not --root."),
                   used || status == stub_library ? cure(node, library, status)
                                                  : "Nothing, unless this node should have such a GPU.");
  }

  Strings lacking;
  for (const Record* symbol : probe.all("lacks")) lacking.push_back(symbol->text("symbol"));
  if (!lacking.empty())
    findings.add("runtime-broken", lacking == Strings{"hsa_amd_vmem_map"} ? note : warning,
                 cat(path, " lacks ", join(lacking),
                     ". A libomptarget that wants one of these finds no GPU, and does not say why."),
                 "Put a newer ROCm's lib folder first in LD_LIBRARY_PATH.");
}

void check_plugins(const Node& node, Findings& findings) {
  const Library* openmp = node.library("openmp");
  if (!openmp) return;
  for (const Record* plugin : node.records(openmp->key, "no_plugin")) {
    const Vendor vendor = plugin->text("name") == "cuda" ? Vendor::nvidia : Vendor::amd;
    const auto lost = gpus_where(node, [&](const Gpu& gpu) { return gpu.visible && gpu.vendor == vendor; });
    if (!lost.empty())
      findings.add("runtime-broken", openmp->of_binary && lost.size() == node.visible.size() ? error : warning,
                   cat(openmp->path(), " was built without its ", plugin->text("name"), " plugin, so it cannot see ",
                       name_gpus(lost), "."),
                   cat("Build LLVM with ", plugin->text("name"),
                       " in LIBOMPTARGET_PLUGINS_TO_BUILD, as scripts/build_llvm.sh does."));
  }
}

void check_generic_isa(const Node& node, Findings& findings) {
  const Library* openmp = node.library("openmp");
  const auto gpus = gpus_where(node, has_generic_isa);
  if (!openmp || gpus.empty() || node.records(openmp->key, "reads_last_isa").empty()) return;
  findings.add("generic-isa", openmp->of_binary && gpus.size() == node.visible.size() ? error : warning,
               cat("ROCm lists a generic ISA after that of ", name_gpus(gpus), ", and ", openmp->path(),
                   " reads only the last. Target regions will run on the host."),
               newer_runtime);
}

void check_devices(const Node& node, Findings& findings, Vendor vendor) {
  const Library* runtime = node.runtime(vendor);
  if (!runtime || !runtime->started()) return;
  const auto lost = gpus_where(node, [&](const Gpu& gpu) {
    return gpu.vendor == vendor && gpu.layers[driver_layer] == State::ok && gpu.layers[runtime_layer] == State::lost;
  });
  if (!lost.empty())
    findings.add("runtime-lost-gpu", losing_vendor(node, vendor),
                 cat("The driver lists ", name_gpus(lost), ", but ", runtime->path(), " does not."),
                 vendor == Vendor::amd
                     ? "Use a ROCm release that knows this GPU."
                     : "nvidia-smi -q  # look for MIG mode with no instance, or a GPU that needs a reset");
  for (const auto& [mode, meaning] :
       {std::pair{2, "prohibited: no process may compute there"}, {3, "exclusive: a second process is refused"}}) {
    const int wanted = mode;
    const auto gpus = gpus_where(node, [&](const Gpu& gpu) {
      return gpu.vendor == vendor && gpu.in_runtime && gpu.in_runtime->number("compute_mode") == wanted;
    });
    if (!gpus.empty())
      findings.add("compute-mode",
                   mode == 3                            ? note
                   : gpus.size() == node.visible.size() ? error
                                                        : warning,
                   cat("The compute mode of ", name_gpus(gpus), " is ", meaning, "."), "sudo nvidia-smi -c DEFAULT");
  }
}

void check_rocm_mix(const Node& node, Findings& findings) {
  std::vector<const Record*> parts;
  for (const std::string_view prefix : {"libhsa-runtime64", "libamdhip64", "libamd_comgr"})
    for (const Record* library : linked(node, prefix)) parts.push_back(library);
  for (const Library& library : node.libraries) {
    // A binary that brings its own ROCr never meets the one on the path.
    if ((library.kind != "hsa" && library.kind != "hip") ||
        (!library.of_binary && !linked(node, "libhsa-runtime64").empty()))
      continue;
    parts.push_back(library.record);
    for (const Record* loaded : node.records(library.key, "library"))
      if (!loaded->text("name").starts_with("libhsakmt")) parts.push_back(loaded);
  }
  Strings paths, roots;
  for (const Record* part : parts) {
    add_once(paths, part->text("path"));
    add_once(roots, part->text("other").empty() ? directory_of(part->text("path")) : part->text("other"));
  }
  // Spack gives each library a prefix of its own, so different folders alone prove nothing.
  Strings releases, runtimes;
  for (const Record* part : parts) {
    if (!part->text("release").empty()) add_once(releases, part->text("release"));
    if (part->text("path").starts_with("/usr/lib") || part->text("path").starts_with("/lib"))
      add_once(releases, "system");
    if (part->text("name").starts_with("libhsa-runtime64")) add_once(runtimes, part->text("path"));
  }
  const Severity severity = node.has(Vendor::nvidia) && !node.has(Vendor::amd) ? note : warning;
  const std::string fix = "Load one ROCm module, and take the others' folders off LD_LIBRARY_PATH and ROCM_PATH.";
  if (roots.size() > 1)
    findings.add("rocm-mixed", releases.size() > 1 || runtimes.size() > 1 ? severity : note,
                 cat("ROCm's libraries come from more than one installation: ", join(paths), "."), fix);
  for (const Record* chosen : node.records("paths", "rocm_path")) {
    const std::string& root = chosen->text("path");
    if (!node.facts.variable("ROCM_PATH")) continue;
    if (root.empty()) {
      findings.add("rocm-mixed", severity, setting(node, "ROCM_PATH") + " names a folder that does not exist.",
                   "unset ROCM_PATH");
    } else if (!paths.empty() && !contains(" " + join(paths, " "), cat(" ", root, "/"))) {
      findings.add("rocm-mixed", severity,
                   cat(setting(node, "ROCM_PATH"), ", but the libraries loaded are ", join(paths), "."),
                   put_on_path(root + "/lib"));
    }
  }
}

void check_compiler(const Node& node, Findings& findings) {
  for (const Record* compiler : node.records("paths", "compiler"))
    for (const auto& [name, probe] : node.facts.probes) {
      if (!name.starts_with("compile ") || probe.broke() || (probe.end == Probe::End::exit && probe.code == 0))
        continue;
      // A compiler that merely lies on PATH says nothing against a node that runs programs built elsewhere.
      const bool chosen = compiler->number("chosen") != 0;
      findings.add(
          "compiler-failed", chosen ? warning : note,
          cat(compiler->text("path"), chosen ? " (CXX)" : "", " cannot build a target region for ", name.substr(8),
              ": it ", probe.fate(), "."),
          advice(probe,
                 probe.end == Probe::End::timeout
                     ? "Allow more time with --timeout."
                     : "What it said is new to the doctor: build any target region by hand, and read all of it."));
    }
}

}  // namespace

void check_runtimes(const Node& node, Findings& findings) {
  for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) check_presence(node, findings, vendor);
  for (const Library& library : node.libraries)
    if (library.probe && !library.probe->broke()) check_library(node, findings, library);
  for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) check_devices(node, findings, vendor);
  check_plugins(node, findings);
  check_generic_isa(node, findings);
  check_rocm_mix(node, findings);
  check_compiler(node, findings);
}

}  // namespace ferry::doctor
