// ferry-bench: times each operator, checks its output, and compares it with the device's measured ceilings.
// With --node it measures the node itself.
#include <benchmark/benchmark.h>

#include "benchmarks/node/node.hpp"
#include "benchmarks/results_file.hpp"
#include "benchmarks/suite.hpp"
#include "tools/common.hpp"

namespace {

// One of Google Benchmark's settings, which it does not tell: the last flag, or else the variable.
std::string setting(const std::vector<std::string>& arguments, const std::string& flag, const char* variable,
                    const char* otherwise) {
  std::string value = std::getenv(variable) ? std::getenv(variable) : otherwise;
  for (const std::string& argument : arguments)
    if (argument.starts_with(flag + "=")) value = argument.substr(flag.size() + 1);
  if (flag.ends_with("format") && value != "console" && value != "json" && value != "csv")
    throw CLI::ValidationError(flag, "\"" + value + "\" is none of console, json and csv");
  return value;
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace ferry;
  CLI::App app{"Times Ferry's operators at GLM-5's shapes, or the node itself, and checks every output.",
               "ferry-bench"};
  app.footer(
      "With --node, DEVICE may also be a list such as host,gpu:0,gpu:1, or gpus for all GPUs.\n"
      "auto is then all GPUs, or the host if there is none.\n\n"
      "Google Benchmark's flags work too: --benchmark_filter=REGEX, --benchmark_format=json and\n"
      "--benchmark_list_tests among them.");
  std::string device, routing;
  Kernels kernels{};
  bool small = false, node = false;
  double timeout = 60;
  tools::add_device_options(app, device, kernels);
  app.get_option("--device")->multi_option_policy(CLI::MultiOptionPolicy::Join)->delimiter(',');
  tools::add_threads_option(app);
  app.add_flag("--small", small, "Toy sizes, to check the cases and not to time them");
  app.add_option("--routing", routing, "Time only the expert layer, under this routing")->type_name("FILE|zipf:S");
  app.add_flag("--node", node, "Bandwidth, latency, gemm, transfers and links, by OpenMP and natively")
      ->excludes("--kernels")
      ->excludes("--routing");
  app.add_option("--timeout", timeout, "Take a step as hung after this long (60)")
      ->type_name("SECONDS")
      ->needs("--node");
  app.allow_extras();
  return tools::run_program(app, argc, argv, [&] {
    if (!(timeout > 0 && timeout <= 1e6)) throw CLI::ValidationError("--timeout", "must be above 0 and at most 1e6");
    std::vector<std::string> rest = app.remaining();
    const std::string format = setting(rest, "--benchmark_format", "BENCHMARK_FORMAT", "console");
    const std::string file_format = setting(rest, "--benchmark_out_format", "BENCHMARK_OUT_FORMAT", "json");
    std::optional<bench::ResultsFile> file;
    if (const std::string path = setting(rest, "--benchmark_out", "BENCHMARK_OUT", ""); !path.empty())
      rest.push_back("--benchmark_out=" + file.emplace(path).draft());
    const auto save = [&] { file ? file->finish() : void(); };
    std::vector<char*> arguments{argv[0]};
    for (std::string& argument : rest) arguments.push_back(argument.data());
    int count = int(arguments.size());
    benchmark::Initialize(&count, arguments.data());
    if (count > 1) throw CLI::ExtrasError(std::vector<std::string>{arguments[1]});
    const bench::node::NodeOptions options{device, small, timeout, format, file ? file_format : "", save};
    if (node) return bench::node::check_node(options) ? 0 : tools::kFailure;
    const DeviceChoice choice = choose_device(device);
    tools::announce(Context{choice.device}, choice, device == "auto");
    const bool sound = bench::run_suite(choice.device, kernels, small, routing);
    save();
    return sound ? 0 : tools::kFailure;
  });
} catch (...) {
  return ferry::tools::kFailure;
}
