// What kinds of GPU the node has, and how they are wired.
#include <algorithm>

#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

constexpr int xgmi = 11, no_atomics = 4 | 8, no_peer_dma = 16;

// Partitions differ only in the function number.
std::string package_of(const Gpu& gpu) { return gpu.pci.substr(0, gpu.pci.rfind('.')); }

std::size_t count_cards(const Node& node, Vendor vendor) {
  Strings packages;
  for (const Gpu& gpu : node.gpus)
    if (gpu.vendor == vendor && !is_integrated(gpu.arch)) add_once(packages, package_of(gpu));
  return packages.size();
}

bool leads_to_cpu(const Node& node, const KfdLink& link) {
  const std::vector<int>& cpus = node.system.cpu_nodes;
  return std::find(cpus.begin(), cpus.end(), link.to) != cpus.end();
}

std::string show_only(const Node& node, const std::vector<int>& gpus) {
  const bool amd = node.gpus[gpus[0]].vendor == Vendor::amd;
  const std::vector<int>& offered = (amd ? node.rocr : node.cuda).offered;
  Strings indices;
  for (const int gpu : gpus) indices.push_back(cat(std::find(offered.begin(), offered.end(), gpu) - offered.begin()));
  return cat("export ", amd ? "ROCR" : "CUDA", "_VISIBLE_DEVICES=", join(indices, ","));
}

void check_kinds(const Node& node, Findings& findings, Vendor vendor) {
  Groups cards;
  std::vector<int> all_cards, integrated;
  for (const int index : node.visible) {
    const Gpu& gpu = node.gpus[index];
    if (gpu.vendor != vendor || gpu.arch.empty()) continue;
    (is_integrated(gpu.arch) ? integrated : all_cards).push_back(index);
    if (!is_integrated(gpu.arch)) cards[gpu.arch].push_back(index);
  }
  if (!integrated.empty() && !all_cards.empty())
    findings.add("integrated-gpu", warning,
                 cat("The CPU's integrated ", name_gpus(integrated), " (", node.gpus[integrated[0]].arch,
                     ") is visible beside the cards. A program that lands on it crawls or crashes."),
                 show_only(node, all_cards));
  Strings kinds;
  for (const auto& [arch, gpus] : cards) {
    kinds.push_back(cat(arch, " (", name_gpus(gpus), ")"));
    if (is_among({"gfx1031", "gfx1032", "gfx1034"}, arch) && processor(node.gpus[gpus[0]].isa) == arch)
      findings.add("rare-arch", note,
                   cat("Prebuilt ROCm libraries seldom have code for ", kinds.back(), ", only for gfx1030."),
                   cat("Build with --offload-arch=", arch,
                       ". For programs that you cannot rebuild: export HSA_OVERRIDE_GFX_VERSION=10.3.0"));
  }
  if (cards.size() > 1)
    findings.add("mixed-gpus", warning,
                 cat("Several architectures are visible: ", join(kinds),
                     ". Old libomptarget fails on that, and newer numbers only the GPUs "
                     "that a program has images for."),
                 show_only(node, cards[node.gpus[all_cards[0]].arch]) + "  # one kind at a time");
}

void check_partitions(const Node& node, Findings& findings) {
  std::map<std::string, int> parts;
  for (const Gpu& gpu : node.gpus) ++parts[package_of(gpu)];
  const auto split_up = gpus_where(node, [&](const Gpu& gpu) {
    const std::string& mode = gpu.bus.partition_mode;
    const bool partitionable = gpu.arch.starts_with("gfx94") || gpu.arch.starts_with("gfx95");
    return contains(gpu.name, "MIG") || (contains(mode, "PX") && !mode.starts_with("SPX")) ||
           (partitionable && parts[package_of(gpu)] > 1);
  });
  if (split_up.empty()) return;
  const Gpu& first = node.gpus[split_up[0]];
  const std::string& mode = first.bus.partition_mode;
  findings.add(
      "partitioned", note,
      cat("The hardware behind ", name_gpus(split_up), " is partitioned", mode.empty() ? "" : cat(" (", mode, ")"),
          ": each device has ", first.compute_units, " compute units, and a share of the bandwidth."),
      first.vendor == Vendor::amd
          ? "Run a rank on each partition, or: sudo amd-smi set --gpu all --compute-partition SPX"
          : "Run a rank on each instance, or: sudo nvidia-smi -mig 0");
}

void check_pcie_link(const Node& node, Findings& findings, const Gpu& gpu) {
  const std::vector<PciHop>& hops = gpu.bus.hops;
  const bool coherent = std::any_of(gpu.links.begin(), gpu.links.end(),
                                    [&](const KfdLink& link) { return link.type == xgmi && leads_to_cpu(node, link); });
  if (hops.empty() || coherent || is_integrated(gpu.arch) || contains(gpu.name, "GH200") || contains(gpu.name, "GB200"))
    return;

  // A Radeon sits behind a switch of its own, always at x16. The card's rating is that of the switch's outer port.
  int width = hops[0].max_width, speed = hops[0].max_speed;
  for (std::size_t i = 1; i < hops.size() && hops[i].vendor == 0x1002; ++i) {
    if (hops[i].max_width) width = std::min(width, hops[i].max_width);
    if (hops[i].max_speed) speed = std::min(speed, hops[i].max_speed);
  }
  // An idle link drops its speed, so the present one counts only under load.
  const bool loaded = gpu.condition.busy_percent >= 50;
  const PciHop *narrow = nullptr, *slow = nullptr;
  const auto speed_of = [&](const PciHop& hop) { return loaded ? hop.speed : hop.max_speed; };
  for (const PciHop& hop : hops) {
    if (hop.width && hop.width < (narrow ? narrow->width : width)) narrow = &hop;
    if (speed_of(hop) && speed_of(hop) < (slow ? speed_of(*slow) : speed)) slow = &hop;
    if (node.system.virtual_machine) break;  // the bridges are emulated, and their figures made up
  }
  const std::string subject = cat("The PCIe path of the GPU at ", gpu.bus.address);
  if (narrow)
    findings.add("pcie-link", node.system.virtual_machine ? note : warning,
                 cat(subject, " is x", narrow->width, " (", located(node, narrow->directory),
                     "/current_link_width), and the card can do x", width, "."),
                 cat("Check again under load, as an idle GPU may drop lanes. Then reseat the card or move it to an x",
                     width, " slot."));
  if (slow)
    findings.add("pcie-link", note,
                 cat(subject, " is held to ", speed_of(*slow), " MT/s (", located(node, slow->directory),
                     loaded ? "/current" : "/max", "_link_speed), and the card can do ", speed, "."),
                 "Use a slot of the card's PCIe generation, and check the firmware's setting for it.");
}

void check_atomics(const Node& node, Findings& findings, const Gpu& gpu) {
  for (const KfdLink& link : gpu.links)
    if (link.direct && link.flags & no_atomics && !is_integrated(gpu.arch)) {
      findings.add("pcie-atomics", warning,
                   cat("The GPU at ", gpu.pci, " has no PCIe atomics (", located(node, link.path),
                       "). Device printf and assert can hang a kernel."),
                   "Move the card to a slot wired to the CPU, or do without printing from kernels.");
      return;
    }
}

bool has_small_bar(const Gpu& gpu) {
  return !is_integrated(gpu.arch) &&
         (gpu.private_vram || (gpu.bus.visible_vram && gpu.bus.visible_vram < gpu.bus.vram / 2));
}

void check_amd_peers(const Node& node, Findings& findings) {
  const std::string fix = "Turn on Resizable BAR and Above 4G Decoding in the firmware, or copy through the host.";
  if (const auto small = gpus_where(node, has_small_bar); !small.empty())
    findings.add(
        "peer-access", count_cards(node, Vendor::amd) > 1 ? warning : note,
        cat("Only part of the memory of ", name_gpus(small), " is on the bus (a small BAR), so peers cannot reach it."),
        fix);
  const auto cut_off = gpus_where(node, [&](const Gpu& gpu) {
    const auto unreachable = [&](const Gpu& peer) {
      if (peer.node < 0 || package_of(peer) == package_of(gpu) || is_integrated(peer.arch) || has_small_bar(peer))
        return false;
      const auto link =
          std::find_if(gpu.links.begin(), gpu.links.end(), [&](const KfdLink& link) { return link.to == peer.node; });
      return link == gpu.links.end() ? gpu.all_links_listed : (link->flags & no_peer_dma) != 0;
    };
    return !is_integrated(gpu.arch) && !gpus_where(node, unreachable).empty();
  });
  if (!cut_off.empty())
    findings.add("peer-access", warning,
                 cat("The driver gives ", name_gpus(cut_off),
                     " no link with peer DMA to some other GPU, so those copies go through the host."),
                 fix);
}

void check_runtime_peers(const Node& node, Findings& findings, const Library* library) {
  if (!library) return;
  Strings refused;
  const auto pairs = node.records(library->key, "no_peer");
  for (const Record* pair : pairs) refused.push_back(cat(pair->text("from"), " to ", pair->text("to")));
  if (refused.empty()) return;
  // Consumer cards have no peer access by design, but then they lack it both ways.
  const bool one_way = std::any_of(pairs.begin(), pairs.end(), [&](const Record* pair) {
    return !is_among(refused, cat(pair->text("to"), " to ", pair->text("from")));
  });
  findings.add("peer-access", one_way ? warning : note,
               cat(library->path(), " allows no peer access from its device ", join(refused), "."),
               "Turn on Resizable BAR and Above 4G Decoding in the firmware, or copy through the host.");
}

void check_translation(const Node& node, Findings& findings, Vendor vendor) {
  Strings translated, redirecting, unread;
  for (const Gpu& gpu : node.gpus) {
    if (gpu.vendor != vendor || is_integrated(gpu.arch)) continue;
    if (gpu.bus.iommu.starts_with("DMA")) add_once(translated, located(node, gpu.bus.directory + "/iommu_group/type"));
    // ACS matters on a switch that could have turned the traffic round: below a bridge that two cards share.
    const std::vector<PciHop>& hops = gpu.bus.hops;
    for (std::size_t i = 1; i + 1 < hops.size(); ++i) {
      const auto shares_switch = [&](const Gpu& peer) {
        return package_of(peer) != package_of(gpu) && !peer.bus.hops.empty() &&
               peer.bus.hops.back().address == hops.back().address;
      };
      if (hops[i].acs != "direct" && !gpus_where(node, shares_switch).empty())
        add_once(hops[i].acs == "redirect" ? redirecting : unread, hops[i].address);
    }
  }
  // A guest can change neither, and needs both.
  const Severity severity = count_cards(node, vendor) > 1 && !node.system.virtual_machine ? warning : note;
  if (!translated.empty())
    findings.add(
        "iommu", severity,
        cat("The IOMMU translates GPU traffic (", join(translated),
            "), which can make copies to other GPUs and network cards crawl or hang."),
        "Add iommu=pt to the kernel command line (administrator), unless the platform's vendor advises against it.");
  if (!redirecting.empty())
    findings.add("acs", severity,
                 cat("ACS on the bridges ", join(redirecting), " sends traffic between GPUs through the root complex."),
                 cat("sudo setpci -s ", quote(redirecting[0]),
                     " ECAP_ACS+6.w=0000  # for each bridge, or turn ACS off in the firmware"));
  if (!unread.empty())
    findings.add(
        "acs", note,
        cat("Whether ACS redirects traffic between GPUs at ", join(unread), " is unknown, as only root can read it."),
        "sudo ferry-doctor  # or measure the links: ferry-bench --node --benchmark_filter=peer_copy");
}

}  // namespace

void check_hardware(const Node& node, Findings& findings) {
  for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) {
    check_kinds(node, findings, vendor);
    check_translation(node, findings, vendor);
  }
  check_partitions(node, findings);
  for (const Gpu& gpu : node.gpus) {
    check_atomics(node, findings, gpu);
    check_pcie_link(node, findings, gpu);
  }
  check_amd_peers(node, findings);
  for (const char* kind : {"hip", "cuda"}) check_runtime_peers(node, findings, node.library(kind));
  if (const std::string& balancing = node.system.numa_balancing; !balancing.empty() && balancing != "0")
    findings.add("numa-balancing", node.has(Vendor::amd) ? warning : note,
                 located(node, "/proc/sys/kernel/numa_balancing") +
                     " is on. Moving pages stalls a GPU that maps them, for milliseconds at a time.",
                 "sudo sysctl kernel.numa_balancing=0");
}

}  // namespace ferry::doctor
