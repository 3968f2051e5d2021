#include <sys/stat.h>

#include <cerrno>
#include <csignal>

#include "scenarios.hpp"

namespace ferry::doctor::test {
namespace {

constexpr const char *one = "gfx90a", *two = "gfx90a gfx90a", *h100 = "sm_90", *two_h100 = "sm_90 sm_90", *none = "";

void confine(FakeNode& n, int gpu) { n.pretend(cat("read ", kfd(gpu).substr(4), "/properties"), EPERM); }
void impatient(FakeNode& n) { n.options.seconds = 3; }
void in_vm(FakeNode& n) { n.write("root/proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu hypervisor avx\n"); }

void on_wsl(FakeNode& n) {
  for (const char* folder : {"root/sys", "root/dev"}) n.remove(folder);
  n.write("root/dev/dxg", "");
  n.write("root/proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2\n");
}

void hold_queues(FakeNode& n, int count, const char* type) {
  for (int i = 0; i < count; ++i) {
    const std::string queue = cat("root/sys/class/kfd/kfd/proc/", 100 + i / 4, "/queues/", i);
    n.write(queue + "/type", type);
    n.write(queue + "/gpuid", "1000");
  }
}

void link_awake(FakeNode& n) {
  for (const char* hop : {"", "/.."}) n.write(cat(pci(0), hop, "/current_link_speed"), "16.0 GT/s PCIe\n");
}

void compiler_says(FakeNode& n, const char* text) {
  n.write("bin/clang++", cat("#!/bin/sh\necho ", quote(text), "; exit 1\n"));
}

void in_cgroup(FakeNode& n, const char* line, const char* file, const char* limit) {
  n.write("root/proc/self/cgroup", line);
  n.write(cat("root/sys/fs/cgroup/", file), limit);
}

void with_llvm_19(FakeNode& n, const char* mark) {
  n.write("lib/libomptarget.so.19.1", cat(contents(n.path("lib/libomptarget.so.19")), "__tgt_register_lib", mark));
  n.link("lib/libomptarget.so", "libomptarget.so.19.1");
}

// An AER capability, then ACS with this control word.
std::string acs_config(std::uint64_t control) {
  return std::string(256, '\0') + bytes(4, {0x11010001, 0, 0, 0}) + bytes(2, {0x0d, 1, 0x1f, control});
}

}  // namespace

// clang-format off
std::vector<Scenario> node_scenarios() { return {
  {"an AMD node is healthy", two, "", "", ""},
  {"an NVIDIA node is healthy", two_h100, "", "", ""},
  {"harmless settings raise nothing", two, "HSA_DISABLE_CACHE=0;HSA_XNACK=0;HSA_ENABLE_SDMA=1;HIP_LAUNCH_BLOCKING=0;"
   "OMP_TARGET_OFFLOAD=MANDATORY;OMP_DEFAULT_DEVICE=1;HSA_OVERRIDE_GFX_VERSION=9.0.10;GPU_MAX_HW_QUEUES=8;"
   "ROCR_VISIBLE_DEVICES=1,0;CUDA_VISIBLE_DEVICES=0,1", "", ""},
  {"AMD's masks do not touch NVIDIA", h100, "ROCR_VISIBLE_DEVICES=;HIP_VISIBLE_DEVICES=7;HSA_XNACK=1", "", ""},
  {"a sandbox with no /proc/driver and no bus is healthy", h100, "", "", "",
   [](FakeNode& n) { n.remove("root/proc/driver"); n.remove("root/sys"); }},
  {"a guest's made-up bridges are ignored", h100, "", "", "",
   [](FakeNode& n) { in_vm(n); n.write(pci(0) + "/../current_link_width", "1\n"); }},
  {"NVIDIA's device files may be made on first use", h100, "", "", "", [](FakeNode& n) { n.remove("root/dev"); }},
  {"a container sees the host's other GPUs on the bus", two_h100, "FAKE_CUDA=90@16", "", "",
   [](FakeNode& n) { n.remove("root/proc/driver/nvidia/gpus/0000:20:00.0"); }},

  // Driver and access
  {"no GPU", none, "", "error no-gpu", "@/root/sys/bus/pci/devices"},
  {"amdgpu not loaded", one, "FAKE_HSA=", "error driver-missing", "0000:10:00.0|modprobe amdgpu",
   [](FakeNode& n) { n.remove("root/sys/class"); n.remove("root/sys/module"); n.remove(pci(0) + "/driver"); }},
  {"KFD refused one chip", two, "FAKE_HSA=gfx90a@16", "warning driver-missing", "0000:20:00.0|no KFD node",
   [](FakeNode& n) { n.remove(kfd(1)); }},
  {"nouveau has the card", h100, "FAKE_CUDA=", "error driver-missing", "nouveau",
   [](FakeNode& n) { n.remove("root/proc/driver"); n.link(pci(0) + "/driver", "../nouveau"); }},
  {"no /dev/kfd in a container", one, "", "error device-missing", "@/root/dev/kfd|Start the container with --device",
   [](FakeNode& n) { n.remove("root/dev/kfd"); n.write("root/.dockerenv", ""); }},
  {"one render node absent", two, "FAKE_HSA=gfx90a@16", "warning device-missing", "@/root/dev/dri/renderD129",
   [](FakeNode& n) { n.remove("root/dev/dri/renderD129"); }},
  {"no NVIDIA device files", h100, "FAKE_CUDA=", "error device-missing, error runtime-failed", "@/root/dev/nvidiactl",
   [](FakeNode& n) { n.remove("root/dev"); }},
  {"not in the group", one, "", "error device-denied", "@/root/dev/kfd|usermod -aG render",
   [](FakeNode& n) { n.pretend("open /dev/kfd", EACCES, "432 109 0 0 render"); }},
  {"a stale login", one, "", "error device-denied", "newgrp render",
   [](FakeNode& n) { n.pretend("open /dev/kfd", EACCES, "432 109 0 1 render"); }},
  {"a container needs the group's number", one, "APPTAINER_CONTAINER=x", "error device-denied", "--group-add 109",
   [](FakeNode& n) { n.pretend("access /dev/dri/renderD128", EACCES, "432 109 0 0 "); }},
  {"Docker made a folder of /dev/kfd", one, "", "error device-denied", "@/root/dev/kfd cannot be opened",
   [](FakeNode& n) { n.remove("root/dev/kfd"); n.write("root/dev/kfd/x", ""); }},
  {"a cgroup hides one GPU", two, "FAKE_HSA=gfx90a@16", "note gpus-confined", "nodes/2",
   [](FakeNode& n) { confine(n, 1); }},
  {"a cgroup hides all", one, "FAKE_HSA=", "error gpus-confined", "--gpus", [](FakeNode& n) { confine(n, 0); }},
  {"a GPU fewer than expected", two, "", "error gpu-count", "is 4|GPUs 0-1", [](FakeNode& n) { n.expected_gpus = 4; }},
  {"WSL that works", "gfx1030", "", "note wsl", "@/root/dev/dxg", on_wsl},
  {"WSL with the wrong runtime", "gfx1030", "FAKE_HSA=", "error wsl", "HSA_ENABLE_DXG_DETECTION", on_wsl},
  {"a malformed file", one, "", "warning file-unreadable",
   "@/root/sys/class/kfd/kfd/topology/nodes/1/properties|line 12",
   [](FakeNode& n) { n.append(kfd(0) + "/properties", "hive_id 99999999999999999999\n"); }},
  {"no SIMDs in a compute unit", one, "", "warning file-unreadable", "simd_per_cu",
   [](FakeNode& n) { n.append(kfd(0) + "/properties", "simd_per_cu 0\n"); }},
  {"a huge file", two, "FAKE_HSA=gfx90a@16", "warning file-unreadable", "nodes/2/properties is far larger",
   [](FakeNode& n) { n.append(kfd(1) + "/properties", std::string(1 << 20, '\n')); }},
  {"a pipe for a file", one, "FAKE_HSA=", "error no-gpu, warning file-unreadable", "",
   [](FakeNode& n) { n.remove(kfd(0) + "/properties"); mkfifo(n.path(kfd(0) + "/properties").c_str(), 0600); }},

  // Runtimes and toolchain
  {"no runtime", h100, "FAKE_KERNELS=", "error runtime-missing", "libcuda.so.1",
   [](FakeNode& n) { n.lose("libcuda.so"); n.lose("libcuda.so.1"); }},
  {"no unversioned link", one, "FAKE_KERNELS=", "error openmp-lost-gpu, warning runtime-link-missing", "",
   [](FakeNode& n) { n.lose("libhsa-runtime64.so"); }},
  {"a runtime that is no library", h100, "FAKE_KERNELS=", "error runtime-broken", "@/lib/libcuda.so.1 cannot be loaded",
   [](FakeNode& n) { n.write("lib/libcuda.so.1", "junk"); }},
  {"a runtime with no entry point", h100, "FAKE_KERNELS=", "error runtime-broken", "lacks cuInit",
   [](FakeNode& n) { n.write("lib/libcuda.so.1", host_elf({})); }},
  {"an old ROCr", one, "", "warning runtime-broken", "hsa_amd_pointer_info",
   [](FakeNode& n) { n.write("lib/libhsa-runtime64.so.1", contents(built("tests/doctor-fake-runtime-old.so"))); }},
  {"hsa_init fails", one, "FAKE_FAULT=hsa_init=4104;FAKE_KERNELS=", "error runtime-failed",
   "@/lib/libhsa-runtime64.so.1|4104"},
  {"library and kernel module differ", h100, "FAKE_FAULT=cuInit=803;FAKE_KERNELS=", "error runtime-failed",
   "550.54.15"},
  {"the toolkit's stub", h100, "FAKE_FAULT=cuInit=34;FAKE_KERNELS=", "error runtime-failed", "Take @/lib off"},
  {"the other vendor's runtime may fail", h100, "FAKE_FAULT=hsa_init=4104", "note runtime-failed", "libhsa"},
  {"a crash is found with no GPU", none, "FAKE_FAULT=hsa_init=crash", "error no-gpu, warning runtime-crash", ""},
  {"a crash on loading", h100, "FAKE_FAULT=libcuda.so.1=crash;FAKE_KERNELS=", "error runtime-crash",
   "@/lib/libcuda.so.1|SIGSEGV"},
  {"an exit is a crash", h100, "FAKE_FAULT=cuInit=exit;FAKE_KERNELS=", "error runtime-crash", "cuInit"},
  {"one GPU brings ROCr down", "gfx1036 gfx1030", "FAKE_FAULT=gfx1036=crash;FAKE_KERNELS=",
   "error runtime-crash, warning integrated-gpu, note kernels-not-built", "ROCR_VISIBLE_DEVICES=1 "},
  {"a hang that never stops printing", one, "FAKE_FAULT=hsa_init=flood;FAKE_KERNELS=", "error runtime-hang",
   "@/lib/libhsa-runtime64.so.1 hangs in hsa_init|\\xff\\x1b", impatient},
  {"the runtime drops a GPU", two, "FAKE_HSA=gfx90a@32;FAKE_KERNELS=a", "warning runtime-lost-gpu", "lists GPU 0,"},
  {"compute is prohibited", h100, "FAKE_FAULT=compute_mode=2", "error compute-mode", "nvidia-smi -c"},
  {"two ROCm installations", one, "", "warning rocm-mixed",
   "@/lib/libhsa-runtime64.so.1|@/rocm-5.7/lib/libamdhip64.so.5",
   [](FakeNode& n) {
     n.write(".info/version", "6.3.1"); n.write("rocm-5.7/.info/version", "5.7.0");
     n.write("rocm-5.7/lib/libamdhip64.so.5", contents(n.path("lib/libamdhip64.so")));
     n.link("lib/libamdhip64.so", n.path("rocm-5.7/lib/libamdhip64.so.5")); }},
  {"ROCM_PATH is another installation", one, "", "warning rocm-mixed", "ROCM_PATH=@/root",
   [](FakeNode& n) { n["ROCM_PATH"] = n.path("root"); }},
  {"the compiler has no device library", one, "CXX=clang++", "warning compiler-failed",
   "--offload-arch=gfx90a|--rocm-device-lib-path",
   [](FakeNode& n) { n.write("bin/clang++", "#!/bin/sh\necho \"$2: cannot find ROCm device library\"; exit 1\n"); }},
  {"a compiler that works", one, "CXX=clang++", "", "",
   [](FakeNode& n) { n.write("bin/clang++", "#!/bin/sh\ntest -s \"$3\"\n"); }},
  {"the compiler's disk is full", one, "CXX=clang++", "warning compiler-failed", "export TMPDIR",
   [](FakeNode& n) { compiler_says(n, "LLVM ERROR: IO failure on output stream: No space left on device"); }},
  {"the compiler's flags are wrong", one, "CXX=clang++", "warning compiler-failed", "out of CXXFLAGS",
   [](FakeNode& n) { compiler_says(n, "clang++: error: unknown argument: '-fast'"); }},
  {"the compiler has no device runtime", one, "CXX=clang++", "warning compiler-failed", "OpenMP device runtime",
   [](FakeNode& n) { compiler_says(n, "ld: cannot find -lomptarget.devicertl"); }},
  {"no guess is made at what is unknown", one, "CXX=clang++", "warning compiler-failed", "new to the doctor",
   [](FakeNode& n) { compiler_says(n, "licence server down"); }},
  {"a generic ISA under LLVM 19", "gfx942", "FAKE_FAULT=generic_isa=1", "warning generic-isa",
   "@/lib/libomptarget.so.19.1|build_llvm.sh", [](FakeNode& n) { with_llvm_19(n, ""); }},
  {"a generic ISA under the runtime that Ferry builds", "gfx942", "FAKE_FAULT=generic_isa=1", "", "",
   [](FakeNode& n) { with_llvm_19(n, "ferry_keeps_first_isa"); }},
  {"one ISA under LLVM 19", "gfx942", "", "", "", [](FakeNode& n) { with_llvm_19(n, ""); }},

  // The doctor's own failures
  {"the scan cannot start", one, "", "warning probe-failed", "ulimit -u", [](FakeNode& n) {
     n.end("files", Probe::End::exit, 126, "cannot start a process: Resource temporarily unavailable"); }},
  {"the search for libraries is killed", h100, "FAKE_KERNELS=", "warning probe-failed", "LD_LIBRARY_PATH and PATH",
   [](FakeNode& n) { n.end("paths", Probe::End::signal, SIGKILL); }},
  {"a runtime's probe is killed", one, "FAKE_KERNELS=", "warning probe-failed", "SIGKILL",
   [](FakeNode& n) { n.end("paths libhsa-runtime64.so.1", Probe::End::signal, SIGKILL); }},
  {"the kernels lack a library", h100, "", "warning probe-failed", "to LD_LIBRARY_PATH", [](FakeNode& n) {
     n.end("kernels 0", Probe::End::exit, 127, "error while loading shared libraries: libomp.so"); }},
  {"NVML crashes", h100, "FAKE_FAULT=nvmlInit_v2=crash", "warning probe-failed", "state of NVIDIA's GPUs"},
  {"NVML does not start", h100, "FAKE_FAULT=nvmlInit_v2=9", "", ""},

  // Environment
  {"offload is disabled", h100, "OMP_TARGET_OFFLOAD=Disabled", "error offload-disabled", "OMP_TARGET_OFFLOAD=Disabled"},
  {"a misspelt policy", h100, "OMP_TARGET_OFFLOAD=it's on", "warning offload-disabled", "=$'it\\x27s on'"},
  {"the default device is past the last", two, "OMP_DEFAULT_DEVICE=1;ROCR_VISIBLE_DEVICES=1", "error default-device",
   "OMP_DEFAULT_DEVICE=1"},
  {"an empty CUDA mask", h100, "CUDA_VISIBLE_DEVICES=", "error gpus-hidden", "unset CUDA_VISIBLE_DEVICES"},
  {"a mask out of range", two, "ROCR_VISIBLE_DEVICES=2", "error gpus-hidden", "ROCR_VISIBLE_DEVICES=2"},
  {"two masks leave HIP nothing", two, "ROCR_VISIBLE_DEVICES=1;HIP_VISIBLE_DEVICES=1", "warning gpus-hidden",
   "HIP_VISIBLE_DEVICES=1|ROCR_VISIBLE_DEVICES=1"},
  {"a bad entry ends the mask", two, "ROCR_VISIBLE_DEVICES=1,x,0", "warning mask-invalid",
   "export ROCR_VISIBLE_DEVICES=1 "},
  {"only HIP is masked", two, "CUDA_VISIBLE_DEVICES=1", "warning masks-disagree",
   "export ROCR_VISIBLE_DEVICES=1; unset CUDA"},
  {"two of HIP's masks differ", two, "HIP_VISIBLE_DEVICES=0,1;GPU_DEVICE_ORDINAL=1", "warning masks-disagree",
   "GPU_DEVICE_ORDINAL=1 contradicts HIP_VISIBLE_DEVICES=0,1|unset GPU_DEVICE_ORDINAL"},
  {"CUDA's mask contradicts HIP's", two, "HIP_VISIBLE_DEVICES=0,1;CUDA_VISIBLE_DEVICES=1", "warning masks-disagree",
   "unset CUDA_VISIBLE_DEVICES"},
  {"the oldest mask alone", two, "GPU_DEVICE_ORDINAL=1", "warning masks-disagree", "GPU_DEVICE_ORDINAL=1 binds"},
  {"a batch system sets all masks alike", two,
   "ROCR_VISIBLE_DEVICES=0;CUDA_VISIBLE_DEVICES=0;GPU_DEVICE_ORDINAL=0", "", ""},
  {"AMD's oldest mask does not touch NVIDIA", h100, "CUDA_VISIBLE_DEVICES=0;GPU_DEVICE_ORDINAL=3", "", ""},
  {"an order that CUDA does not know", h100, "CUDA_DEVICE_ORDER=pci", "warning device-order", "CUDA_DEVICE_ORDER=pci"},
  {"a mask within MPS's", h100, "CUDA_VISIBLE_DEVICES=0;CUDA_MPS_PIPE_DIRECTORY=/run/mps", "note device-order", "MPS"},
  {"MPS withholds compute units", h100, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25", "warning slow-variable", "=25"},
  {"a container was given no GPU", none, "NVIDIA_VISIBLE_DEVICES=void", "error no-gpu, warning gpus-hidden", ""},
  {"few open files, which do no harm yet", h100, "", "note resource-limit", "ulimit -n is 100",
   [](FakeNode& n) { n.limit("n", "100"); }},
  {"CUDA cannot reserve its address space", h100, "FAKE_FAULT=cuInit=2;FAKE_KERNELS=",
   "error runtime-failed, warning resource-limit", "ulimit -v unlimited", [](FakeNode& n) { n.limit("v", "8000000"); }},
  {"it is out of memory with no such limit", h100, "FAKE_FAULT=cuInit=2;FAKE_KERNELS=", "error runtime-failed",
   "what holds the GPU's"},
  {"the environment is checked with no GPU", none,
   "ROCR_VISIBLE_DEVICES=1;HIP_VISIBLE_DEVICES=1;HSA_OVERRIDE_GFX_VERSION=10.3.0;"
   "OMP_DEFAULT_DEVICE=3;HSA_CU_MASK=0:0-7",
   "error no-gpu, warning default-device, warning gpus-hidden, warning gfx-override, warning slow-variable", ""},
  {"faults above a failed layer still show", one, "HSA_OVERRIDE_GFX_VERSION=10.3.0;FAKE_HSA=;HSA_XNACK=1",
   "error device-missing, error gfx-override, warning xnack", "", [](FakeNode& n) { n.remove("root/dev"); }},
  {"an override that does not parse", one, "HSA_OVERRIDE_GFX_VERSION=gfx1030", "error gfx-override", "three dotted"},
  {"an override of one node counts the CPU", two, "HSA_OVERRIDE_GFX_VERSION_2=9.0.6", "error gfx-override",
   "GPU 1 (gfx90a)"},
  {"an override within a family", "gfx1031", "HSA_OVERRIDE_GFX_VERSION=10.3.0;FAKE_HSA=gfx1030@16", "note gfx-override",
   "gfx1031"},
  {"XNACK left on", one, "HSA_XNACK=1", "warning xnack", "HSA_XNACK"},
  {"XNACK misspelt", one, "HSA_XNACK=true", "warning xnack", "ignored"},
  {"an empty value disables the cache", one, "HSA_DISABLE_CACHE=", "warning slow-variable", "unset HSA_DISABLE_CACHE"},
  {"blocking launches", h100, "CUDA_LAUNCH_BLOCKING=1;HSA_ENABLE_SDMA=0", "warning slow-variable, note slow-variable",
   "CUDA_LAUNCH_BLOCKING"},
  {"duplicate runtimes allowed", h100, "KMP_DUPLICATE_LIB_OK=TRUE", "warning openmp-runtimes", "KMP_DUPLICATE_LIB_OK"},

  // Hardware
  {"two kinds of GPU", "gfx90a gfx1030", "", "warning mixed-gpus", "ROCR_VISIBLE_DEVICES=0 "},
  {"two kinds, one hidden", "gfx90a gfx1030", "ROCR_VISIBLE_DEVICES=1", "", ""},
  {"an integrated GPU beside a card", "gfx1036 gfx1030", "FAKE_KERNELS=a",
   "warning integrated-gpu, note kernels-not-built", "ROCR_VISIBLE_DEVICES=1"},
  {"an RX 6700 XT", "gfx1031", "", "note rare-arch", "--offload-arch=gfx1031"},
  {"a partition mode", "gfx942", "", "note partitioned", "CPX",
   [](FakeNode& n) { n.write(pci(0) + "/current_compute_partition", "CPX\n"); }},
  {"a whole MI300", "gfx942", "", "", "", [](FakeNode& n) { n.write(pci(0) + "/current_compute_partition", "SPX\n"); }},
  {"no PCIe atomics", one, "", "warning pcie-atomics", "io_links/0",
   [](FakeNode& n) { n.append(kfd(0) + "/io_links/0/properties", "flags 13\n"); }},
  {"a narrow slot above the card", h100, "", "warning pcie-link", "x4|0000:00:01.0/current_link_width",
   [](FakeNode& n) { n.write(pci(0) + "/../current_link_width", "4\n"); }},
  {"an x8 Radeon behind its own switch", "gfx1030", "", "", "", [](FakeNode& n) {
     n.write(pci(0) + "/../vendor", "0x1002\n"); n.write(pci(0) + "/../current_link_width", "8\n");
     n.write(pci(0) + "/../max_link_width", "8\n"); }},
  {"an older slot", h100, "", "note pcie-link", "8000 MT/s",
   [](FakeNode& n) { n.write(pci(0) + "/../max_link_speed", "8.0 GT/s PCIe\n"); }},
  {"a small BAR", two, "", "warning peer-access", "GPU 1|Resizable BAR", [](FakeNode& n) {
     n.write(pci(1) + "/mem_info_vram_total", "17163091968\n");
     n.write(pci(1) + "/mem_info_vis_vram_total", "268435456\n"); }},
  {"no peer DMA", two, "", "warning peer-access", "GPU 0",
   [](FakeNode& n) { n.append(kfd(0) + "/p2p_links/1/properties", "flags 19\n"); }},
  {"no link to the peer", two, "", "warning peer-access", "GPU 1",
   [](FakeNode& n) { n.remove(kfd(1) + "/p2p_links"); n.append(kfd(1) + "/properties", "p2p_links_count 0\n"); }},
  {"peer access one way", two_h100, "FAKE_FAULT=no_peer_from=1", "warning peer-access", "1 to 0"},
  {"the IOMMU translates", two, "", "warning iommu", "iommu=pt",
   [](FakeNode& n) { n.write(pci(0) + "/iommu_group/type", "DMA-FQ\n"); }},
  {"a guest's IOMMU", two_h100, "", "note iommu", "",
   [](FakeNode& n) { in_vm(n); n.write(pci(0) + "/iommu_group/type", "DMA\n"); }},
  {"ACS redirects", two, "", "warning acs", "0000:02:01.0", [](FakeNode& n) { n.share_switch(acs_config(0x1d)); }},
  {"ACS is off", two, "", "", "", [](FakeNode& n) { n.share_switch(acs_config(0)); }},
  {"ACS needs root", two, "", "note acs", "unknown", [](FakeNode& n) { n.share_switch(std::string(64, '\0')); }},
  {"NUMA balancing", one, "", "warning numa-balancing", "@/root/proc/sys/kernel/numa_balancing",
   [](FakeNode& n) { n.write("root/proc/sys/kernel/numa_balancing", "1\n"); }},

  // State
  {"a GPU has left the bus", two_h100, "FAKE_FAULT=second_handle=15", "warning gpu-down", "numbers 1|Xid"},
  {"a hot H100", h100, "FAKE_FAULT=reasons=72", "warning throttled", "temperature|345 of 1980 MHz"},
  {"a power brake", h100, "FAKE_FAULT=reasons=136", "warning throttled", "power supply"},
  {"meeting the default power limit is normal", h100, "FAKE_FAULT=reasons=4", "", ""},
  {"application clocks", h100, "FAKE_FAULT=reasons=2", "warning clocks-held", "nvidia-smi -rac"},
  {"a low clock under load", h100, "FAKE_FAULT=clock=600", "warning clocks-held", "600 of 1980 MHz", link_awake},
  {"a usual clock under load", h100, "FAKE_FAULT=clock=1400", "", "", link_awake},
  {"half the power", h100, "FAKE_FAULT=watts=350", "warning power-limit", "350 W|-i 0000:10:00.0 -pl 700"},
  {"uncorrected errors", h100, "FAKE_FAULT=ecc=3", "warning memory-errors", "3 uncorrected"},
  {"a row waits to be remapped", h100, "FAKE_FAULT=remap=1", "warning memory-errors", "next reset"},
  {"a row cannot be remapped", h100, "FAKE_FAULT=remap=2", "warning memory-errors", "replaced"},
  {"a job left its process", h100, "FAKE_FAULT=used=78", "warning gpu-in-use", "78 GiB of the 80 GiB"},
  {"a hot MI250X", two, "", "warning throttled", "GPU 1 is at",
   [](FakeNode& n) { n.write(pci(1) + "/hwmon/hwmon3/temp2_input", "99000\n"); }},
  {"another job's GPU is not judged", two, "ROCR_VISIBLE_DEVICES=0", "", "",
   [](FakeNode& n) { n.write(pci(1) + "/hwmon/hwmon3/temp2_input", "99000\n"); }},
  {"a site's power cap", one, "", "note power-limit", "500 W",
   [](FakeNode& n) { n.write(pci(0) + "/hwmon/hwmon3/power1_cap", "500000000\n"); }},
  {"a low performance level", one, "", "warning clocks-held", "low|500 of 1700 MHz|--setperflevel auto",
   [](FakeNode& n) { n.write(pci(0) + "/power_dpm_force_performance_level", "low\n"); }},
  {"errors in AMD's memory", one, "", "warning memory-errors", "2 uncorrected",
   [](FakeNode& n) { n.write(pci(0) + "/ras/umc_err_count", "ue: 2\nce: 0\n"); }},
  {"a page that cannot be retired", one, "", "warning memory-errors", "replaced", [](FakeNode& n) {
     n.write(pci(0) + "/ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : F\n"); }},
  {"an APU gets half of the memory", "gfx1151", "FAKE_KERNELS=", "note kernels-not-built, note apu-memory", "",
   [](FakeNode& n) { n.write("root/proc/meminfo", "MemTotal:       131072000 kB\n");
                     n.write(pci(0) + "/mem_info_gtt_total", "67108864000\n"); }},

  // Job launch
  {"an ancestor's memory limit", h100, "", "warning cgroup-limit", "512 MiB|--mem",
   [](FakeNode& n) { in_cgroup(n, "0::/job/step\n", "job/step/memory.max", "max\n");
                     in_cgroup(n, "0::/job/step\n", "job/memory.max", "536870912\n"); }},
  {"no limit, in version 1", h100, "", "", "",
   [](FakeNode& n) { in_cgroup(n, "4:memory:/job\n", "memory/job/memory.limit_in_bytes", "9223372036854771712\n"); }},
  {"a container's share of the CPUs", h100, "", "note cgroup-limit", "may run on 5|OMP_NUM_THREADS=2",
   [](FakeNode& n) { in_cgroup(n, "0::/\n", "cpu.max", "200000 100000\n"); }},
  {"half a CPU, in version 1", h100, "", "warning cgroup-limit", "50%", [](FakeNode& n) {
     in_cgroup(n, "3:cpu,cpuacct:/pod\n", "cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
     in_cgroup(n, "3:cpu,cpuacct:/pod\n", "cpu,cpuacct/cpu.cfs_period_us", "100000\n"); }},
  {"few threads", h100, "", "warning cgroup-limit", "--pids-limit",
   [](FakeNode& n) { in_cgroup(n, "0::/\n", "pids.max", "12\n"); }},
  {"Docker's small /dev/shm", two_h100, "", "warning cgroup-limit", "64 MiB|--shm-size",
   [](FakeNode& n) { n.write("root/proc/self/mounts", "shm /dev/shm tmpfs rw,nosuid,size=65536k,inode64 0 0\n"); }},
  {"too many queues", two, "", "warning queues-oversubscribed", "22 compute queues on GPU 0",
   [](FakeNode& n) { hold_queues(n, 22, "0"); }},
  {"copy queues do not count", two, "", "", "", [](FakeNode& n) { hold_queues(n, 22, "1"); }},
  {"too many ranks for the queues", one, "MPI_LOCALNRANKS=3;GPU_MAX_HW_QUEUES=8", "warning queues-oversubscribed",
   "GPU_MAX_HW_QUEUES=8"},
  {"cores far from the GPU", h100, "", "warning cpu-affinity", "taskset -c 4-63,65",
   [](FakeNode& n) { n.write(pci(0) + "/local_cpulist", "4-63,65\n"); }},
  {"ranks see every GPU", two_h100, "SLURM_STEP_TASKS_PER_NODE=2(x4)", "note ranks-unbound", "SLURM_LOCALID"},
  {"ranks cannot see their neighbours", two, "OMPI_COMM_WORLD_LOCAL_SIZE=2;FAKE_HSA=gfx90a@16",
   "warning ranks-isolated, note gpus-confined",
   "--gpu-bind=none", [](FakeNode& n) { confine(n, 1); }},
  {"Cray's modules", one, "PE_ENV=CRAY;CRAY_MPICH_VERSION=8.1", "note no-device-code, note mpi-gpu-support",
   "CRAY_ACCEL_TARGET"},

  // The capability table
  {"no kernels", h100, "", "note kernels-not-built", "FERRY_GPU_ARCHS=sm_90", [](FakeNode& n) { n.remove("libexec"); }},
  {"no kernels for this GPU", "sm_80", "FAKE_KERNELS=", "note kernels-not-built", "no image for sm_80"},
  {"OpenMP finds no GPU", h100, "FAKE_KERNELS=", "error openmp-lost-gpu", "GPU 0"},
  {"a generic ISA hides it from OpenMP", "gfx942", "FAKE_KERNELS=;FAKE_FAULT=generic_isa=1", "error openmp-lost-gpu",
   "generic ISA"},
  {"the GPU's memory is full", h100, "FAKE_CELL=0 teams crash;FAKE_SAYS=Error in cuMemAlloc: out of memory",
   "error kernel-failed", "no memory to spare"},
  {"a plain kernel crashes", h100, "FAKE_CELL=0 teams crash", "error kernel-failed", "SIGABRT"},
  {"atomics are lost on one GPU", two, "FAKE_CELL=0 host_memory wrong value;ROCR_VISIBLE_DEVICES=1,0",
   "warning kernel-failed",
   "on GPU 1 |-munsafe-fp-atomics"},
}; }
// clang-format on

}  // namespace ferry::doctor::test
