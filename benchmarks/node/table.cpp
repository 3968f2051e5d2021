#include <fmt/core.h>

#include <map>

#include "benchmarks/node/facts.hpp"
#include "benchmarks/node/reporters.hpp"
#include "benchmarks/results_file.hpp"

namespace ferry::bench::node {
namespace {

struct Figure {
  std::string text = "-";
  double seconds = 0;
};

// Rows and columns stand in the order of their first use.
struct Sheet {
  std::string title;
  doctor::Strings rows, columns;
  std::map<std::pair<std::string, std::string>, Figure> cells;
  bool compares_sides = false;
};

std::string describe_site(const Json& facts) {
  const auto text = [&](const char* key) { return facts.at(key).get<std::string>(); };
  const std::string units = facts.at("compute_units").dump();
  if (text("device_kind") != "gpu")
    return fmt::format("{}: {}, {} threads; no GPU", text("device_id"), text("cpu"), units);
  return fmt::format("{}: {}, {}, {} compute units, PCI {} {}", text("device_id"), text("device"), text("architecture"),
                     units, text("pci_address"), text("partition_mode"));
}

void print_sheet(std::ostream& out, Sheet& sheet) {
  const std::size_t label = sheet.compares_sides ? 42 : 12;
  const bool shares = sheet.compares_sides && doctor::is_among(sheet.columns, "native");
  out << fmt::format("\n{}\n{:{}}", doctor::trim(sheet.title), "", label);
  for (const std::string& column : sheet.columns) out << fmt::format("{:>11}", column);
  out << (shares ? "  openmp's share of native speed\n" : "\n");
  for (const std::string& row : sheet.rows) {
    out << fmt::format("  {:{}}", row, label - 2);
    for (const std::string& column : sheet.columns) out << fmt::format("{:>11}", sheet.cells[{row, column}].text);
    const double openmp = sheet.cells[{row, "openmp"}].seconds, native = sheet.cells[{row, "native"}].seconds;
    out << (openmp > 0 && native > 0 ? fmt::format("{:7.0f}%\n", 100 * native / openmp) : "\n");
  }
}

class Table final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context&) override { return true; }

  // Of repetitions, the median comes last and stays.
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs)
      if (run.run_type == Run::RT_Iteration || run.aggregate_name == "median") add(run);
  }

  void Finalize() override {
    std::ostream& out = GetOutputStream();
    out << kNodeTableStart << heading_ << '\n';
    for (Sheet& sheet : sheets_) print_sheet(out, sheet);
    if (!notes_.empty()) out << '\n' << doctor::join(notes_, "\n") << '\n';
    finish_output(out);
  }

 private:
  void add(const Run& run) {
    const Json facts = Json::parse(run.report_label);
    const auto text = [&](const char* key) { return facts.at(key).get<std::string>(); };
    const std::string name = text("case"), full_name = run.run_name.function_name;
    heading_ = text("host") + (full_name.starts_with("small/") ? ", at toy sizes" : "");

    const bool rate = name.starts_with("gemm");
    const bool latency = name == "launch" || name == "first_call" || name.starts_with("ping_pong");
    const std::string unit = rate ? "TFLOP/s" : latency ? "us" : "GB/s";
    Figure figure;
    if (facts.contains("problem")) {
      figure.text = text("problem").starts_with("skipped") ? "skipped" : "FAILED";
      doctor::add_once(notes_, full_name + ": " + text("problem"));
    } else {
      const double us = run.GetAdjustedRealTime(), value = latency ? us : run.counters.at(unit).value;
      figure = {fmt::format("{:.{}f}", value, value < 1 ? 3 : value < 1000 ? 1 : 0), us * 1e-6};
    }

    if (!facts.contains("peer")) {
      put(describe_site(facts), name + ", " + unit, text("side"), figure).compares_sides = true;
      return;
    }
    const std::string peer = facts["peer"]["device_id"];
    put(fmt::format("{}/{}, {} {}", name, text("side"), unit, latency ? "a round trip" : "from row to column"),
        text("device_id"), peer, figure);
    if (peer == text("device_id"))
      doctor::add_once(notes_, "A pair with one device at both ends checks the code, and measures no link.");
  }

  Sheet& put(const std::string& title, const std::string& row, const std::string& column, const Figure& figure) {
    auto sheet = std::find_if(sheets_.begin(), sheets_.end(), [&](const Sheet& s) { return s.title == title; });
    if (sheet == sheets_.end()) sheet = sheets_.insert(sheet, {title});
    doctor::add_once(sheet->rows, row);
    if (column.find(':') != std::string::npos) doctor::add_once(sheet->columns, row);  // a matrix has its diagonal
    doctor::add_once(sheet->columns, column);
    sheet->cells[{row, column}] = figure;
    return *sheet;
  }

  std::string heading_;
  std::vector<Sheet> sheets_;
  doctor::Strings notes_;
};

}  // namespace

std::unique_ptr<benchmark::BenchmarkReporter> table_reporter() { return std::make_unique<Table>(); }

}  // namespace ferry::bench::node
