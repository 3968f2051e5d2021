#include "offload/doctor/report.hpp"

#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

std::string padded(std::string text, std::size_t width) {
  text.resize(std::max(width, text.size()), ' ');
  return text;
}

std::string table(const std::vector<Strings>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Strings& row : rows)
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], printable(row[i]).size());
  std::string text;
  for (const Strings& row : rows)
    for (std::size_t i = 0; i < row.size(); ++i)
      text += i + 1 < row.size() ? padded(printable(row[i]), widths[i] + 2) : printable(row[i]) + "\n";
  return text + "\n";
}

std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

std::string gpu_table(const Node& node) {
  std::vector<Strings> rows = {{"GPU", "address", "arch", "CUs"}};
  rows[0].insert(rows[0].end(), layer_names.begin(), layer_names.end());
  rows[0].emplace_back("name");
  for (const Gpu& gpu : node.gpus) {
    Strings row = {cat(rows.size() - 1), gpu.pci, or_dash(gpu.arch), gpu.compute_units ? cat(gpu.compute_units) : "-"};
    for (const State state : gpu.layers)
      row.emplace_back(state == State::unchecked ? "-" : state_names[static_cast<int>(state)]);
    row.push_back(or_dash(gpu.name));
    rows.push_back(row);
  }
  return node.gpus.empty() ? "" : table(rows);
}

// Devices with the same outcomes share a row.
std::string capability_table(const Node& node) {
  const auto outcomes = [](const Capabilities& capabilities) {
    Strings row;
    for (const Cell& cell : capabilities) row.push_back(or_dash(cell.outcome));
    return row;
  };
  std::map<Strings, std::vector<int>> alike;
  for (const int gpu : node.visible)
    if (!node.gpus[gpu].capabilities[0].outcome.empty()) alike[outcomes(node.gpus[gpu].capabilities)].push_back(gpu);
  std::vector<Strings> rows = {{"device"}};
  rows[0].insert(rows[0].end(), check_names.begin(), check_names.end());
  const auto add = [&](const std::string& label, const Strings& cells) {
    rows.push_back({label});
    rows.back().insert(rows.back().end(), cells.begin(), cells.end());
  };
  for (const auto& [cells, gpus] : alike) add(name_gpus(gpus), cells);
  for (const StandIn& stand_in : node.stand_ins)
    add(cat("CPU stand-in ", stand_in.device), outcomes(stand_in.capabilities));
  return rows.size() > 1 ? table(rows) : "";
}

std::string library_table(const Node& node) {
  std::vector<Strings> rows = {{"runtime", "starts", "path"}};
  for (const Library& library : node.libraries)
    rows.push_back({library.kind, library.started() ? "yes" : "no", library.path()});
  return rows.size() > 1 ? table(rows) : "";
}

std::string vulkan_table(const Node& node) {
  std::vector<Strings> rows = {
      {"Vulkan", "address", "kind", "usable", "matrices", "memory", "largest array", "version", "driver", "name"}};
  for (const Record* a : node.records("vulkan", "adapter"))
    rows.push_back({cat(rows.size() - 1), or_dash(a->text("pci")), a->text("kind"),
                    a->text("lacks").empty() ? "yes" : "no", or_dash(a->text("matrices")),
                    name_bytes(a->number("memory_bytes")), name_bytes(a->number("largest_allocation")),
                    a->text("version"), or_dash(a->text("driver")), a->text("name")});
  return rows.size() > 1 ? table(rows) : "";
}

std::string image_table(const Node& node) {
  std::vector<Strings> rows = {{"image", "arch", "format", "fits", "file"}};
  for (const Image& image : node.images)
    rows.push_back({image.model, or_dash(image.arch), image.format, name_gpus(gpus_for(node, image)), image.file});
  return rows.size() > 1 ? table(rows) : "";
}

}  // namespace

std::vector<int> gpus_for(const Node& node, const Image& image) {
  return gpus_where(node, [&](const Gpu& gpu) { return fit(image, gpu.isa) == Fit::yes; });
}

std::string text_report(const Node& node, const std::vector<Finding>& findings) {
  Strings place;
  if (!node.host().empty()) place.push_back("host " + printable(node.host()));
  if (const auto rank = node.rank()) place.push_back(cat("rank ", *rank));
  std::string text = place.empty() ? "" : join(place) + "\n\n";
  text += gpu_table(node) + library_table(node) + capability_table(node) + vulkan_table(node) + image_table(node);
  for (const Finding& finding : findings)
    text += cat(severity_names[static_cast<int>(finding.severity)], " [", finding.id, "]: ", finding.cause,
                "\n  fix: ", finding.fix, "\n\n");
  return cat(text, "status: ", status_names[static_cast<int>(worst(findings))], "\n");
}

}  // namespace ferry::doctor
