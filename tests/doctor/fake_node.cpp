#include "fake_node.hpp"

#include <filesystem>
#include <fstream>

#include "offload/doctor/probes/probes.hpp"

namespace ferry::doctor::test {
namespace {

namespace fs = std::filesystem;

std::string address(int index) { return cat("0000:", index + 1, "0:00.0"); }

std::string vacate(const std::string& path) {
  fs::create_directories(directory_of(path));
  fs::remove_all(path);
  return path;
}

}  // namespace

std::string built(const std::string& relative) {
  return cat(directory_of(directory_of(real_path("/proc/self/exe"))), "/", relative);
}

std::string contents(const std::string& path) {
  const File file = read_file(path, 1 << 28);
  if (file.error) throw std::runtime_error(cat(path, ": ", error_text(file.error)));
  return file.text;
}

std::string kfd(int index) { return cat("root/sys/class/kfd/kfd/topology/nodes/", index + 1); }
std::string pci(int index) { return "root/sys/bus/pci/devices/" + address(index); }

FakeNode::FakeNode(const std::string& gpus)
    : directory_(fs::canonical(fs::temp_directory_path()) / "ferry-test-XXXXXX") {
  if (!mkdtemp(directory_.data())) throw std::runtime_error("no temporary folder");
  options.root = path("root");
  options.doctor = path("bin/ferry-doctor");
  options.seconds = 60;
  options.environment = {{"LD_LIBRARY_PATH", path("lib")}, {"PATH", path("bin")}};
  link("bin/ferry-doctor", built("bin/ferry-doctor"));

  static const std::string runtime = contents(built("tests/doctor-fake-runtime.so"));
  for (const std::string name :
       {"libhsa-runtime64.so.1", "libcuda.so.1", "libnvidia-ml.so.1", "libamdhip64.so.6", "libomptarget.so.19"}) {
    write("lib/" + name, runtime);
    link("lib/" + name.substr(0, name.rfind('.')), name);
  }

  static const std::string kernels = with_sections(
      contents(built("tests/doctor-fake-kernels")),
      {openmp({code_object(gfx90a), code_object(gfx942), code_object(gfx1030), code_object(gfx1031), cubin(90)})});
  write("libexec/ferry-doctor-kernels", kernels);

  write("root/proc/sys/kernel/osrelease", "6.8.0-45-generic\n");
  write("root/proc/sys/kernel/numa_balancing", "0\n");
  write("root/proc/self/status", "Name:\tferry-doctor\nCpus_allowed_list:\t0-3,64\n");
  const Strings archs = words(gpus);
  for (int i = 0; i < std::ssize(archs); ++i) {
    const bool amd = archs[i].starts_with("gfx");
    add_to_bus(i, cat("0000:00:0", i + 1, ".0"), amd);
    amd ? add_amd(i, archs[i], static_cast<int>(archs.size())) : add_nvidia(i, archs[i]);
    (*this)["FAKE_KERNELS"] += amd ? "a" : "n";
  }
}

FakeNode::~FakeNode() {
  std::error_code ignored;
  fs::remove_all(directory_, ignored);
}

void FakeNode::add_to_bus(int index, const std::string& above, bool amd) {
  std::string directory = "root/sys/devices/pci0000:00";
  for (const std::string& hop : split(cat(above, "/", address(index)), '/')) {
    directory += "/" + hop;
    write(directory + "/vendor", hop != address(index) ? "0x1022\n" : amd ? "0x1002\n" : "0x10de\n");
    write(directory + "/current_link_width", "16\n");
    write(directory + "/max_link_width", "16\n");
    write(directory + "/current_link_speed", "2.5 GT/s PCIe\n");  // idle
    write(directory + "/max_link_speed", "16.0 GT/s PCIe\n");
  }
  write(directory + "/class", amd ? "0x120000\n" : "0x030200\n");
  write(directory + "/local_cpulist", "0-15\n");
  write(directory + "/iommu_group/type", "identity\n");
  link(directory + "/driver", amd ? "../../bus/pci/drivers/amdgpu" : "../../bus/pci/drivers/nvidia");
  link(pci(index), path(directory));
}

void FakeNode::add_amd(int index, const std::string& arch, int gpus) {
  const std::size_t end = arch.size();
  const std::uint64_t version = *to_number(arch.substr(3, end - 5)) * 10000 +
                                *to_number(arch.substr(end - 2, 1)) * 100 + *to_number(arch.substr(end - 1), 16);
  write(kfd(-1) + "/properties", "cpu_cores_count 16\nsimd_count 0\n");
  write(kfd(index) + "/gpu_id", cat(1000 + index, "\n"));
  write(kfd(index) + "/properties",
        cat("simd_count 416\nsimd_per_cu 4\nwave_front_size 64\nnum_cp_queues 24\ncapability 746037888\n",
            "gfx_target_version ", version, "\nlocation_id ", (index + 1) << 12, "\ndrm_render_minor ", 128 + index,
            "\nunique_id ", 0xabc0 + index, "\nio_links_count 1\np2p_links_count ", gpus - 1, "\n"));
  write(kfd(index) + "/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 68702699520\n");
  write(kfd(index) + "/io_links/0/properties", "type 2\nnode_to 0\nflags 1\n");
  for (int peer = 0; peer < gpus; ++peer)
    if (peer != index)
      write(cat(kfd(index), "/p2p_links/", peer, "/properties"), cat("type 2\nnode_to ", peer + 1, "\nflags 3\n"));
  write(pci(index) + "/power_dpm_force_performance_level", "auto\n");
  write(pci(index) + "/pp_dpm_sclk", "0: 500Mhz *\n1: 1700Mhz \n");
  write(pci(index) + "/ras/umc_err_count", "ue: 0\nce: 7\n");
  for (const auto& [name, value] : {std::pair{"power1_cap", 560'000'000},
                                    {"power1_cap_default", 560'000'000},
                                    {"temp2_input", 45'000},
                                    {"temp2_crit", 100'000}})
    write(cat(pci(index), "/hwmon/hwmon3/", name), cat(value, "\n"));
  write("root/sys/module/amdgpu/initstate", "live\n");
  write("root/dev/kfd", "");
  write(cat("root/dev/dri/renderD", 128 + index), "");
  (*this)["FAKE_HSA"] += cat(arch, arch.starts_with("gfx9") ? ":sramecc+:xnack-@" : "@", 16 * (index + 1), " ");
}

void FakeNode::add_nvidia(int index, const std::string& arch) {
  write("root/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.54.15  Release Build  (builder@buildhost)\n");
  write(cat("root/proc/driver/nvidia/gpus/", address(index), "/information"),
        cat("Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-", index,
            "0000000-b60b-a624-bf14-0a1819cfda3b\nDevice Minor: \t ", index, "\nGPU Excluded:\t No\n"));
  for (const std::string& name : Strings{"ctl", "-uvm", cat(index)}) write("root/dev/nvidia" + name, "");
  (*this)["FAKE_CUDA"] += cat(arch.substr(3), "@", 16 * (index + 1), " ");
}

void FakeNode::write(const std::string& relative, const std::string& text) {
  std::ofstream(vacate(path(relative)), std::ios::binary) << text;
  fs::permissions(path(relative), fs::perms::owner_all);
}

void FakeNode::append(const std::string& relative, const std::string& text) {
  write(relative, contents(path(relative)) + text);
}
void FakeNode::link(const std::string& relative, const std::string& target) {
  fs::create_symlink(target, vacate(path(relative)));
}
void FakeNode::remove(const std::string& relative) { vacate(path(relative)); }

void FakeNode::program(const std::vector<Section>& sections, const Strings& needed, const std::string& run_path) {
  write("program", host_elf(sections, needed, run_path));
  options.binary = path("program");
}

void FakeNode::share_switch(const std::string& config) {
  for (const int index : {0, 1}) {
    const std::string port = cat("0000:00:07.0/0000:01:00.0/0000:02:0", index, ".0");
    add_to_bus(index, port, true);
    write(cat("root/sys/devices/pci0000:00/", port, "/config"), config);
    write(cat("root/sys/devices/pci0000:00/", directory_of(port), "/config"), std::string(256, '\0'));
  }
}

void FakeNode::pretend(const std::string& question, int error, const std::string& text) {
  pretended_[question] = {text, error};
}

Facts FakeNode::facts() const {
  Facts facts = gather(options);
  for (const auto& [question, file] : pretended_) facts.files[question] = file;
  for (const auto& [name, probe] : ended_) facts.probes[name] = probe;
  if (ended_.contains("files")) facts.files.clear();
  std::erase_if(facts.probes["paths"].records,
                [&](const Record& record) { return record.kind == "limit" || is_among(lost_, record.text("name")); });
  for (const Record& limit : limits_) facts.probes["paths"].records.push_back(limit);
  return facts;
}

}  // namespace ferry::doctor::test
