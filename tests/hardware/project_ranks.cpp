// Projects the step of GLM-5.2 on eight GPUs from one rank's whole share, which runs alone. docs/many-devices.md has
// the method.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <utility>

#include "benchmarks/lone_rank.hpp"
#include "lib/model/probe.hpp"

namespace {

using namespace ferry;

constexpr int kRanks = 8, kSamples = 64, kSteps = 32;
constexpr Index kContext = 4096;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// In microseconds. Each call starts from another id.
double generate_steps(Decoder& decoder, Index steps, const std::function<void(const Timeline&)>& on_timeline = {}) {
  static std::int32_t id = 0;
  decoder.truncate(0, kContext - 1);
  const auto start = std::chrono::steady_clock::now();
  generate(decoder, {{{++id}}},
           {.max_new = 1 + steps,
            .ignore_end_ids = true,
            .form = StepForm::resident,
            .on_timeline = on_timeline,
            .start = Start::append});
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

double time_a_step(Decoder& decoder) {
  generate_steps(decoder, kSteps);
  std::vector<double> samples(5);
  for (double& sample : samples)
    sample = (generate_steps(decoder, 2 * kSteps) - generate_steps(decoder, kSteps)) / kSteps;
  return median(samples);
}

// The microseconds from each exchange's end to the next one's.
std::vector<double> intervals_of(const Timeline& timeline) {
  std::vector<Index> ends(timeline.stages.size());
  for (const Timeline::Turn& turn : timeline.turns) ends[turn.stage] = std::max(ends[turn.stage], turn.end);
  std::vector<double> intervals;
  Index last = 0;
  const auto layer_of = [&](std::size_t stage) {
    return timeline.stages[stage].substr(0, timeline.stages[stage].find(':'));
  };
  for (std::size_t stage = 0; stage + 1 < ends.size(); ++stage) {
    const std::string& name = timeline.stages[stage];
    if (name.ends_with("o_proj") || name == "head" ||
        (name.ends_with("down") && layer_of(stage) != layer_of(stage + 1)))
      intervals.push_back(double(ends[stage] - std::exchange(last, ends[stage])) / 1000);
  }
  return intervals;
}

// By how much the slowest of the ranks is later than the mean, summed over a step's exchanges.
double skew(Decoder& decoder) {
  std::vector<std::vector<double>> steps;
  for (int sample = 0; sample < kSamples; ++sample)
    generate_steps(decoder, 2, [&](const Timeline& timeline) { steps.push_back(intervals_of(timeline)); });
  if (std::ssize(steps[0]) != 2 * decoder.info().layers + 1) throw Error{"the timeline's stages have other names"};
  double total = 0;
  for (std::size_t exchange = 0; exchange < steps[0].size(); ++exchange) {
    std::vector<double> times(steps.size());
    std::ranges::transform(steps, times.begin(), [&](const std::vector<double>& step) { return step[exchange]; });
    std::ranges::sort(times);
    const auto count = double(times.size());
    for (int i = 0; i < count; ++i)
      total += times[i] * (std::pow((i + 1) / count, kRanks) - std::pow(i / count, kRanks) - 1 / count);
  }
  return total;
}

}  // namespace

int main() try {
  Context ctx{choose_device("gpu").device};
  bench::LoneRank group{kRanks, true};
  Decoder decoder{
      ctx,
      SyntheticModel{.widths = "glm-5.2", .weights = Type::e2m1x2},
      {.cache_tokens = kContext + 512, .caches = {CacheFormat::fp8, CacheFormat::fp8, true}, .group = &group}};
  std::mt19937 random{1};
  std::vector<std::int32_t> prompt(kContext);
  for (std::int32_t& id : prompt) id = std::int32_t(random() % decoder.info().vocabulary);
  decoder.forward({{{0, prompt}}}, {});
  fmt::print("{}: {} layers in {:.1f} GiB\n", ctx.info().name, decoder.info().layers,
             double(decoder.holdings()[0].bytes) / (1 << 30));
  for (const std::uint32_t latency : {0, 2, 4}) {
    internal::loop_back(decoder, 1000 * latency);
    const double step = time_a_step(decoder), late = skew(decoder);
    fmt::print("latency {} us: a step takes {:.0f} us, and skew {:.0f}; projected {:.0f} tokens/s\n", latency, step,
               late, 1e6 / (step + late));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "project-ranks: %s\n", error.what());
  return 1;
}
