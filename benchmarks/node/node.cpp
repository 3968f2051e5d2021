#include "benchmarks/node/node.hpp"

#include <sched.h>

#include <deque>
#include <iostream>

#include "benchmarks/clock.hpp"
#include "benchmarks/node/facts.hpp"
#include "benchmarks/node/reporters.hpp"
#include "benchmarks/node/watchdog.hpp"
#include "offload/text.hpp"

namespace ferry::bench::node {
namespace {

// All cases share this much time for their calls. Setting up and verifying come on top.
constexpr double kSecondsForCalls = 15;

// Keeps the thread, and with it the memory that it touches, near a GPU for the length of a scope.
class NearCpus {
 public:
  explicit NearCpus(const std::string& list) {
    if (sched_getaffinity(0, sizeof before_, &before_) != 0) return;
    cpu_set_t near{};
    for (const std::string& range : doctor::split(list, ',')) {
      const auto first = doctor::to_number(range.substr(0, range.find('-')));
      const auto last = doctor::to_number(range.substr(range.find('-') + 1));
      for (std::uint64_t cpu = first.value_or(CPU_SETSIZE); cpu <= last.value_or(0) && cpu < CPU_SETSIZE; ++cpu)
        if (CPU_ISSET(cpu, &before_)) CPU_SET(cpu, &near);
    }
    moved_ = CPU_COUNT(&near) > 0 && sched_setaffinity(0, sizeof near, &near) == 0;
  }
  NearCpus(const NearCpus&) = delete;
  NearCpus& operator=(const NearCpus&) = delete;
  ~NearCpus() {
    if (moved_) sched_setaffinity(0, sizeof before_, &before_);
  }

 private:
  cpu_set_t before_{};
  bool moved_ = false;
};

std::vector<Device> choose_devices(const std::string& text) {
  std::vector<Device> devices;
  if (text == "auto" || text == "gpus") {
    for (int number = 0; number < count_openmp_devices(); ++number) devices.push_back(Device::gpu(number));
    if (devices.empty() && text == "gpus") return {Device::gpu(0)};  // which says why it is not there
    const char* policy = std::getenv("OMP_TARGET_OFFLOAD");
    const bool disabled = policy && doctor::lower(policy) == "disabled";
    if (text == "gpus" || (!devices.empty() && !disabled)) return devices;
    const DeviceChoice choice = choose_device("auto");
    if (!choice.device.is_gpu()) fmt::print(stderr, "device: host, chosen by auto since {}\n", choice.reason);
    return {choice.device};
  }
  for (const std::string& name : doctor::split(text, ',')) {
    if (name.empty()) continue;
    if (name != "host" && name != "gpu" && !name.starts_with("gpu:") && !name.starts_with("vulkan"))
      fail("the device \"{}\" is none of host, gpu:N and vulkan:N; auto and gpus stand alone", name);
    devices.push_back(choose_device(name).device);
  }
  if (devices.empty()) fail("--device names no device");
  return devices;
}

void say_what_is_missing(const std::deque<Site>& sites) {
  doctor::Strings notes;
  for (const Site& site : sites) {
    if (site.kind() == "standin" && !site.openmp)
      doctor::add_once(notes, site.name() + " runs in software, and is no GPU");
    if (site.kind() == "gpu" && site.openmp && !site.native)
      doctor::add_once(notes, "no native cases: this build has no tuned kernels for " + site.ctx->info().architecture);
    if (site.blas && !*site.blas)
      doctor::add_once(notes, fmt::format("no blas cases: {} is not on the library path", site.blas->name()));
  }
  for (const std::string& note : notes) fmt::print(stderr, "{}\n", note);
}

std::vector<NodeCase> list_cases(std::deque<Site>& sites, bool small) {
  std::vector<NodeCase> cases;
  std::vector<Site*> gpus;
  for (Site& site : sites) {
    (site.openmp ? add_device_cases : add_vulkan_cases)(cases, site, small);
    if (site.openmp && site.ctx->device().is_gpu()) gpus.push_back(&site);
  }
  // A lone GPU is its own peer. GPUs of two vendors are no pair.
  for (std::size_t i = 0; i < gpus.size(); ++i)
    for (std::size_t j = 0; j < gpus.size(); ++j) {
      const bool alike = gpus[i]->ctx->info().architecture[0] == gpus[j]->ctx->info().architecture[0];
      if (!alike || (i == j && gpus.size() > 1)) continue;
      add_peer_copies(cases, *gpus[i], *gpus[j], small);
      if (i <= j) add_ping_pongs(cases, *gpus[i], *gpus[j], small);
    }
  return cases;
}

std::string full_name(const NodeCase& c, bool small) {
  return fmt::format("{}{}{}/{}/{}", small ? "small/" : "", c.site->name(), c.peer ? "-" + c.peer->name() : "", c.name,
                     c.side);
}

// The first call loads code, and is outside the budget. A quarter of that then warms up.
void measure(benchmark::State& state, const NodeCase& c, double budget) {
  const Trial trial = c.prepare();
  std::vector<double> times;
  int warm_ups = 0;
  if (c.seconds) {
    times = {*c.seconds};
  } else {
    trial.call();
    double spent = 0;
    for (warm_ups = 1; spent < budget / 4; ++warm_ups) spent += wall_seconds(trial.call);
    while (times.size() < 3 || (spent < budget && times.size() < 10000)) {
      times.push_back(wall_seconds(trial.call) / c.steps);
      spent += times.back() * c.steps;
    }
  }
  if (const std::string fault = trial.fault(); !fault.empty()) fail("wrong output: {}", fault);

  const double median = percentile(times, 0.5);
  for ([[maybe_unused]] auto once : state) state.SetIterationTime(median);
  state.counters = {{"GB/s", c.bytes / median * 1e-9},
                    {"TFLOP/s", c.flops / median * 1e-12},
                    {"min_us", percentile(times, 0) * 1e6},
                    {"spread", (percentile(times, 0.9) - percentile(times, 0.1)) / median},
                    {"warm_ups", warm_ups},
                    {"samples", double(times.size())},
                    {"verified", 1}};
}

std::unique_ptr<benchmark::BenchmarkReporter> reporter_for(const std::string& format) {
  return format == "json" ? json_reporter() : format == "console" ? table_reporter() : nullptr;
}

}  // namespace

bool check_node(const NodeOptions& options) {
  std::optional<Watchdog> watchdog{std::in_place, "reading the node's files", options.timeout};
  const NodeFacts facts;
  std::deque<Site> sites;
  for (const Device device : choose_devices(options.devices)) {
    watchdog.emplace(device.is_gpu()
                         ? fmt::format("opening {} {}", device.is_vulkan() ? "Vulkan device" : "GPU", device.number())
                         : "starting threads",
                     options.timeout);
    sites.emplace_back(device);
  }
  watchdog.reset();
  say_what_is_missing(sites);
  benchmark::AddCustomContext("ferry_version", std::string{version()});
  benchmark::AddCustomContext("ferry_node_format", "1");

  const std::vector<NodeCase> cases = list_cases(sites, options.small);
  bool sound = true;
  for (const NodeCase& c : cases) {
    // On the host the warm-up outlasts the 0.2 s for which OpenMP's idle threads spin.
    const double longest = c.site->kind() == "host" ? 0.9 : 0.25;
    const double budget = options.small ? 0 : std::min(longest, kSecondsForCalls / double(cases.size()));
    const auto run = [&, budget](benchmark::State& state) {
      const Watchdog limit{full_name(c, options.small), options.timeout};
      const NearCpus near{facts.local_cpus(*c.site)};
      Json record = facts.of(c);
      try {
        measure(state, c, budget);
      } catch (const Unavailable& reason) {
        record["problem"] = fmt::format("skipped: {}", reason.what());
      } catch (const Error& error) {
        record["problem"] = error.what();
        sound = false;
      }
      if (record.contains("problem")) state.SkipWithError(record["problem"].get<std::string>().c_str());
      state.SetLabel(record.dump(-1, ' ', false, Json::error_handler_t::replace));
    };
    benchmark::RegisterBenchmark(full_name(c, options.small).c_str(), run)
        ->UseManualTime()
        ->Iterations(1)
        ->Unit(benchmark::kMicrosecond);
  }
  const auto display = reporter_for(options.format), file = reporter_for(options.file_format);
  const bool any = benchmark::RunSpecifiedBenchmarks(display.get(), file.get()) > 0;
  options.on_results();
  finish_output(std::cout);
  watchdog.emplace("closing the devices", options.timeout);
  return any && sound;
}

}  // namespace ferry::bench::node
