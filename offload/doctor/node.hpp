// The facts of all the probes, joined: each GPU followed up through the layers.
#pragma once

#include <array>

#include "offload/doctor/checks.hpp"
#include "offload/doctor/masks.hpp"
#include "offload/doctor/system.hpp"
#include "offload/doctor/targets.hpp"

namespace ferry::doctor {

/// `hidden` is by choice, through a mask or a cgroup; `lost` is a fault.
enum class State { unchecked, ok, hidden, lost };
enum Layer : int { pci_layer, driver_layer, runtime_layer, openmp_layer, kernel_layer };
inline constexpr std::array layer_names = {"pci", "driver", "runtime", "openmp", "kernel"};

struct Cell {
  std::string outcome;           ///< Empty if the check was not reached.
  const Probe* probe = nullptr;  ///< The run that it ended, if it crashed or hung.
};
using Capabilities = std::array<Cell, check_names.size()>;

struct Gpu : DriverGpu {
  std::string isa;  ///< What it is to this process, with any override and the features in force.
  std::string override_variable;
  const Record* in_runtime = nullptr;
  bool visible = false;  ///< Left by the masks that OpenMP obeys.
  std::array<State, layer_names.size()> layers{};
  Capabilities capabilities;

  bool works() const;
};

/// A vendor's library, or libomptarget, where the loader would find it.
struct Library {
  std::string kind;  ///< "hsa", "cuda", "hip" or "openmp".
  std::string key;   ///< The name of its probe.
  const Record* record = nullptr;
  const Probe* probe = nullptr;
  bool of_binary = false;  ///< Linked by the binary, rather than found on the library path.

  const std::string& path() const { return record->text("path"); }
  bool started() const;
};

/// An OpenMP device that is a CPU.
struct StandIn {
  int device = 0;
  Capabilities capabilities;
};

/// Points into the facts that it was made from.
struct Node {
  explicit Node(const Facts& facts);

  const Facts& facts;
  System system;
  std::vector<Gpu> gpus;
  std::vector<Library> libraries;  ///< Each file once; of each kind, first the one that counts.
  Mask rocr, hip, cuda;
  std::vector<int> visible;  ///< In the runtimes' order.
  std::vector<Image> images, helper_images;
  std::vector<StandIn> stand_ins;

  const Library* library(std::string_view kind) const;
  const Library* runtime(Vendor vendor) const { return library(vendor == Vendor::amd ? "hsa" : "cuda"); }
  /// The records of one kind from one probe, if it ran.
  std::vector<const Record*> records(std::string_view probe, std::string_view kind) const;
  /// Whether the bus or a driver shows a GPU of this vendor.
  bool has(Vendor vendor) const;
  bool any_gpu_works() const;
  /// Whether a scan did not reach its end, so that what it did not find may yet be there.
  bool cut_short(std::string_view scan) const;
  /// Empty if unknown, as the host of a snapshot is.
  std::string host() const;
  std::optional<std::uint64_t> rank() const;
};

/// Where launchers put a process's rank. Those of MPI come first, as an mpirun may start within a job of Slurm's.
inline constexpr std::array rank_variables = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK",      "PMI_RANK",
                                              "PALS_RANKID",          "FLUX_TASK_RANK", "SLURM_PROCID"};

/// The processor that a value of HSA_OVERRIDE_GFX_VERSION names; empty if ROCr would reject it.
std::string override_target(std::string_view value);

}  // namespace ferry::doctor
