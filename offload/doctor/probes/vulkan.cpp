// The Vulkan devices, as the library would find them.
#include <array>

#include "offload/build_config.hpp"
#include "offload/doctor/probes/probes.hpp"
#include "offload/vulkan/adapter.hpp"

namespace ferry::doctor {

void probe_vulkan() {
  if constexpr (FERRY_VULKAN) {
    emit("step", {{"call", "vkCreateInstance"}});
    try {
      for (const vulkan::Adapter& a : vulkan::survey())
        emit("adapter", {{"name", a.name},
                         {"kind", std::array{"software", "integrated", "discrete"}[int(a.kind)]},
                         {"driver", a.driver},
                         {"version", a.version},
                         {"pci", a.pci_address},
                         {"lacks", a.lacks},
                         {"matrices", a.matrices.m > 0 ? cat(a.matrices.m, "x", a.matrices.n, "x", a.matrices.k) : ""},
                         {"memory_bytes", a.memory_bytes},
                         {"free_bytes", a.free_bytes},
                         {"largest_allocation", a.largest_allocation}});
    } catch (const Error& error) {
      emit("problem", {{"text", error.what()}});
    }
  } else {
    emit("not-built");
  }
}

}  // namespace ferry::doctor
