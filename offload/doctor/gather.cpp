#include "offload/doctor/gather.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <system_error>
#include <thread>

#include "offload/doctor/child.hpp"
#include "offload/doctor/findings.hpp"
#include "offload/doctor/probes/probes.hpp"

namespace ferry::doctor {
namespace {

using Probes = std::map<std::string, Probe, std::less<>>;

// Jobs that run side by side, each filling a map of its own.
class Batch {
 public:
  void start(const std::function<void(Probes&)>& job) {
    Probes& result = results_.emplace_back();
    try {
      threads_.emplace_back(job, std::ref(result));
    } catch (const std::system_error&) {
      job(result);  // out of threads, as under a login node's process limit
    }
  }

  void finish(Facts& facts) {
    for (std::thread& thread : threads_) thread.join();
    for (Probes& result : results_) facts.probes.merge(result);
    threads_.clear();
    results_.clear();
  }

 private:
  std::deque<Probes> results_;
  std::vector<std::thread> threads_;
};

Fields without(Fields environment, const Strings& names) {
  for (const std::string& name : names) environment.erase(name);
  return environment;
}

std::string value_of(const Fields& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

Probe run_probe(const Options& options, Strings arguments, const Fields& environment) {
  arguments.insert(arguments.begin(), {options.doctor, std::string(probe_flag)});
  return run_child(arguments, environment, options.seconds);
}

// A read of a wedged GPU's attribute can block for good. The scan is then repeated without that file.
Probe scan_files(const Options& options, Facts& facts) {
  Strings arguments = {"files", facts.root};
  for (int attempt = 0;; ++attempt) {
    Probe scan = run_probe(options, arguments, options.environment);
    for (const Record* file : scan.all("file"))
      facts.files[file->text("key")] = {file->text("text"), static_cast<int>(file->number("error"))};
    const Record* stuck = scan.end == Probe::End::timeout ? scan.last("asking") : nullptr;
    if (stuck) {
      arguments.push_back(stuck->text("key"));
      facts.files[arguments.back()] = {"", ETIMEDOUT};
    }
    if (!stuck || attempt == 2) {
      std::erase_if(scan.records, [](const Record& record) { return record.kind != "done"; });
      return scan;
    }
  }
}

void run_kernels(const Options& options, const std::string& helper, Probes& probes) {
  // These two have findings of their own, and would hide whether the devices work.
  const Fields environment = without(options.environment, {"OMP_TARGET_OFFLOAD", "OMP_DEFAULT_DEVICE"});
  constexpr int max_runs = 24, max_hangs = 2;
  std::int64_t device = 0, check = 0;
  for (int run = 0, hangs = 0; run < max_runs && hangs < max_hangs; ++run) {
    const Probe& probe = probes[cat("kernels ", run)] =
        run_child({helper, cat(device), cat(check)}, environment, options.seconds);
    const Record* fatal = probe.last("start");
    if (probe.finished() || !fatal) return;
    hangs += probe.end == Probe::End::timeout;
    device = fatal->number("device");
    check = fatal->number("check") + 1;
    if (check == 1) check = check_names.size();
  }
}

Probe try_compiler(const Options& options, const std::string& compiler, const std::string& arch) {
  const std::string temporary = value_of(options.environment, "TMPDIR");
  std::string directory = (temporary.empty() ? "/tmp" : temporary) + "/ferry-doctor-XXXXXX";
  if (!mkdtemp(directory.data())) return {Probe::End::exit, 1, {}, "no temporary folder: " + error_text(errno)};
  const std::string source = directory + "/offload.cpp", program = directory + "/offload";
  if (std::FILE* file = std::fopen(source.c_str(), "we")) {
    std::fputs("int main() {\n  int x = 1;\n#pragma omp target map(x)\n  x = 0;\n  return x;\n}\n", file);
    std::fclose(file);
  }
  Strings command = {compiler, "-fopenmp", "--offload-arch=" + arch, source, "-o", program};
  for (const char* flags : {"CXXFLAGS", "LDFLAGS"})
    for (const std::string& flag : words(value_of(options.environment, flags))) command.push_back(flag);
  Probe probe = run_child(command, options.environment, options.seconds);
  unlink(source.c_str());
  unlink(program.c_str());
  rmdir(directory.c_str());
  return probe;
}

class Gatherer {
 public:
  explicit Gatherer(const Options& options)
      : options_(options), helper_(directory_of(directory_of(options.doctor)) + "/libexec/ferry-doctor-kernels") {}

  Facts run() && {
    facts_.root = options_.root.empty() ? "" : real_path(options_.root);
    if (facts_.root == "/") facts_.root.clear();
    facts_.binary = options_.binary.empty() ? "" : real_path(options_.binary);
    if (facts_.binary.empty()) facts_.binary = options_.binary;
    for (const auto& [name, value] : options_.environment)
      if (is_read_by_findings(name)) facts_.environment[name] = value;

    read_files();  // first, or the doctor's own queues and memory would be counted
    call_runtimes();
    follow_up();
    return std::move(facts_);
  }

 private:
  void start_probe(const std::string& name, const Strings& arguments, const Fields& environment) {
    batch_.start([=, this](Probes& probes) { probes[name] = run_probe(options_, arguments, environment); });
  }

  void read_files() {
    start_probe("paths", {"paths"}, options_.environment);
    start_probe("cgroups", {"cgroups", facts_.root}, options_.environment);
    start_probe("nvml", {"nvml"}, options_.environment);
    // The loader is a child of that probe, and must run out of time first.
    if (!facts_.binary.empty())
      start_probe("binary", {"binary", facts_.binary, cat((options_.seconds + 1) / 2)}, options_.environment);
    if (!real_path(helper_).empty()) start_probe("helper", {"images", helper_}, options_.environment);
    facts_.probes["files"] = scan_files(options_, facts_);
    batch_.finish(facts_);
  }

  // A library of the binary may depend on others that only the binary's run path finds.
  Fields as_binary_sees(const Node& node) const {
    Fields environment = options_.environment;
    Strings directories = split(environment["LD_LIBRARY_PATH"], ':');
    for (const Record* library : node.records("binary", "library"))
      add_once(directories, directory_of(library->text("path")));
    environment["LD_LIBRARY_PATH"] = join(directories, ":");
    return environment;
  }

  void call_runtimes() {
    const Node node(facts_);
    start_probe("vulkan", {"vulkan"}, options_.environment);
    for (const Library& library : node.libraries)
      start_probe(library.key, {"runtime", library.kind, library.path()},
                  library.of_binary ? as_binary_sees(node) : options_.environment);
    // Only the runtime knows an NVIDIA GPU's architecture, or any GPU on WSL, and it must be asked without the mask.
    if (const Library* cuda = node.library("cuda"); cuda && !node.cuda.variable.empty())
      start_probe("unmasked cuda", {"runtime", "cuda", cuda->path()},
                  without(options_.environment, {node.cuda.variable}));
    if (const Library* hsa = node.library("hsa"); hsa && node.system.dxg && !node.rocr.variable.empty())
      start_probe("unmasked hsa", {"runtime", "hsa", hsa->path()}, without(options_.environment, {node.rocr.variable}));
    if (!node.helper_images.empty()) batch_.start([this](Probes& probes) { run_kernels(options_, helper_, probes); });
    start_compilers(node);
    batch_.finish(facts_);
  }

  void follow_up() {
    const Node node(facts_);
    // One unsupported GPU can bring ROCr down for all of them.
    const Library* hsa = node.library("hsa");
    const std::size_t gpus = node.rocr.offered.size();
    if (hsa && hsa->probe->end == Probe::End::signal && gpus > 1 && gpus <= 16)
      for (std::size_t i = 0; i < gpus; ++i) {
        Fields environment = options_.environment;
        environment["ROCR_VISIBLE_DEVICES"] = cat(i);
        start_probe(cat("alone ", i), {"runtime", "hsa", hsa->path()}, environment);
      }
    start_compilers(node);
    batch_.finish(facts_);
  }

  // As soon as an architecture is known: AMD's from the driver, NVIDIA's from the runtime.
  void start_compilers(const Node& node) {
    for (const Record* compiler : node.records("paths", "compiler"))
      for (const int gpu : node.visible) {
        const std::string arch = processor(node.gpus[gpu].isa), path = compiler->text("path");
        if (arch.empty() || is_among(compiled_, arch) || compiled_.size() == 4) continue;
        compiled_.push_back(arch);
        batch_.start([=, this](Probes& probes) { probes["compile " + arch] = try_compiler(options_, path, arch); });
      }
  }

  const Options& options_;
  std::string helper_;
  Facts facts_;
  Batch batch_;
  Strings compiled_;
};

}  // namespace

Options Options::of_this_process() {
  Options options;
  options.doctor = real_path("/proc/self/exe");
  options.environment = own_environment();
  return options;
}

Facts gather(const Options& options) {
  std::signal(SIGCHLD, SIG_DFL);  // if a launcher left it ignored, children would vanish without a status
  return Gatherer(options).run();
}

Facts anonymised(Facts facts, const Options& options) {
  Strings names;
  const Probe identity = run_probe(options, {"identity"}, options.environment);
  for (const Record* name : identity.all("name")) names.push_back(name->text("text"));
  for (const char* variable : {"HOSTNAME", "SLURMD_NODENAME", "USER", "LOGNAME", "SUDO_USER"})
    names.push_back(value_of(options.environment, variable));
  for (const std::string& name : Strings(names)) add_once(names, name.substr(0, name.find('.')));
  anonymise(facts, names, value_of(options.environment, "HOME"));
  return facts;
}

void serve_probe(const Strings& arguments) {
  const auto is = [&](std::string_view name, std::size_t count) {
    return arguments.size() > count && arguments[0] == name;
  };
  if (is("files", 1)) {
    probe_files(arguments[1], Strings(arguments.begin() + 2, arguments.end()));
  } else if (is("paths", 0)) {
    probe_paths();
  } else if (is("cgroups", 1)) {
    probe_cgroups(arguments[1]);
  } else if (is("nvml", 0)) {
    probe_nvml();
  } else if (is("vulkan", 0)) {
    probe_vulkan();
  } else if (is("identity", 0)) {
    probe_identity();
  } else if (is("runtime", 2)) {
    probe_runtime(arguments[1], arguments[2]);
  } else if (is("binary", 2)) {
    probe_binary(arguments[1], true, static_cast<int>(to_number(arguments[2]).value_or(1)));
  } else if (is("images", 1)) {
    probe_binary(arguments[1], false, 0);
  } else {
    _exit(misuse_status);
  }
  emit("done");
  _exit(0);  // without the runtimes' destructors, which are slow and are not what was asked about
}

}  // namespace ferry::doctor
