#include "scenarios.hpp"

namespace ferry::doctor::test {
namespace {

Record adapter(const char* kind, Fields changes = {}) {
  changes.merge(Fields{{"name", "Card"},
                       {"kind", kind},
                       {"matrices", "16x16x16"},
                       {"memory_bytes", cat(1LL << 40)},
                       {"free_bytes", cat(1LL << 40)}});
  return {"adapter", changes};
}

void with_little_memory(FakeNode& n) {
  n.write("root/proc/meminfo", "MemTotal: 134217728 kB\n");
  n.show_vulkan({adapter("integrated", {{"memory_bytes", cat(64LL << 30)}})});
}

}  // namespace

std::vector<Scenario> vulkan_scenarios() {
  // clang-format off
  return {
  {"a GPU needs no compute runtime", "gfx1151", "", "", "",
   [](FakeNode& n) { n.lose("libhsa-runtime64.so.1"), n.show_vulkan({adapter("discrete"), adapter("software")}); }},
  {"built without it", "", "", "error vulkan-not-built", "FERRY_VULKAN", [](FakeNode& n) { n.show_vulkan({{"not-built", {}}}); }},
  {"no driver", "gfx1151", "", "error vulkan-missing", "finds no driver|mesa-vulkan-drivers",
   [](FakeNode& n) { n.show_vulkan({{"problem", {{"text", "the Vulkan loader finds no driver"}}}}); }},
  {"a driver crashes", "", "", "error vulkan-failed", "SIGSEGV",
   [](FakeNode& n) { n.of_vulkan = true, n.end("vulkan", Probe::End::signal, 11); }},
  {"software beside a GPU with no driver", "sm_90", "", "error vulkan-software", "vulkan:0 (Card)|NVIDIA",
   [](FakeNode& n) { n.show_vulkan({adapter("software")}); }},
  {"a variable leaves only software", "gfx1151", "VK_DRIVER_FILES=lvp.json", "error vulkan-software", "unset VK_DRIVER_FILES",
   [](FakeNode& n) { n.show_vulkan({adapter("software")}); }},
  {"software comes first", "", "", "warning vulkan-software", "--device vulkan",
   [](FakeNode& n) { n.show_vulkan({adapter("software"), adapter("discrete")}); }},
  {"an old driver", "", "", "error vulkan-unusable", "vulkan:0 (Card) lacks Vulkan 1.3",
   [](FakeNode& n) { n.show_vulkan({adapter("discrete", {{"lacks", "Vulkan 1.3"}}), adapter("software")}); }},
  {"one of two is old, and both are expected", "", "", "error gpu-count, warning vulkan-unusable", "has 1",
   [](FakeNode& n) { n.expected_gpus = 2, n.show_vulkan({adapter("discrete", {{"lacks", "shaderInt64"}}), adapter("discrete")}); }},
  {"no matrices", "", "", "note vulkan-no-matrices", "prompts", [](FakeNode& n) { n.show_vulkan({adapter("discrete", {{"matrices", ""}})}); }},
  {"memory in use", "", "", "note vulkan-memory", "only 1 MiB free",
   [](FakeNode& n) { n.show_vulkan({adapter("discrete", {{"free_bytes", "1048576"}})}); }},
  {"an APU with half of the memory", "", "", "note vulkan-memory", "64 GiB|128 GiB", with_little_memory},
  };
  // clang-format on
}

}  // namespace ferry::doctor::test
