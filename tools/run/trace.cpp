#include "tools/run/trace.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "lib/checkpoint/json.hpp"
#include "offload/text.hpp"

namespace ferry::tools {
namespace {

constexpr std::string_view kOpening = R"({"displayTimeUnit": "ns", "traceEvents": [)";

Index length_of(const Timeline& timeline) {
  Index end = 0;
  for (const Timeline::Turn& turn : timeline.turns) end = std::max(end, turn.end);
  return end;
}

std::string_view without_layer(std::string_view name) {
  return name.starts_with("layer ") ? name.substr(name.find(": ") + 2) : name;
}

std::string_view awaited_by(const Timeline& timeline, const Timeline::Turn& turn) {
  return turn.awaited < 0 ? "the start" : std::string_view{timeline.stages[turn.awaited]};
}

}  // namespace

std::string trace_text(const Timeline& timeline) {
  std::string text{kOpening};
  const auto add = [&](const Json& event) { text += (text.back() == '[' ? "\n" : ",\n") + event.dump(); };
  const auto span = [&](Index workgroup, const char* state, std::string_view name, Index begin, Index end,
                        Json details) {
    if (end > begin)
      add({{"ph", "X"},
           {"pid", 1},
           {"tid", workgroup + 1},
           {"cat", state},
           {"name", name},
           {"ts", double(begin) / 1000},
           {"dur", double(end - begin) / 1000},
           {"args", std::move(details)}});
  };
  std::map<Index, Index> reached;
  for (const Timeline::Turn& turn : timeline.turns) {
    const std::string& stage = timeline.stages[turn.stage];
    const std::string_view awaited = awaited_by(timeline, turn);
    span(turn.workgroup, "idle", "idle", std::exchange(reached[turn.workgroup], turn.end), turn.begin, Json::object());
    span(turn.workgroup, "waiting", fmt::format("wait for {}", without_layer(awaited)), turn.begin, turn.ready,
         {{"stage", stage}, {"awaited", awaited}});
    span(turn.workgroup, "running", without_layer(stage), turn.ready, turn.end, {{"stage", stage}});
  }
  const Index length = length_of(timeline);
  for (const auto& [workgroup, end] : reached) {
    span(workgroup, "idle", "idle", end, length, Json::object());
    add({{"ph", "M"},
         {"pid", 1},
         {"tid", workgroup + 1},
         {"name", "thread_name"},
         {"args", {{"name", fmt::format("workgroup {}", workgroup)}}}});
  }
  return text + "\n]}\n";
}

std::string summarize(const Timeline& timeline) {
  constexpr std::size_t kShown = 5;
  Index workgroups = 0, running = 0, waiting = 0;
  std::map<std::string, Index> waits;
  for (const Timeline::Turn& turn : timeline.turns) {
    workgroups = std::max(workgroups, turn.workgroup + 1);
    running += turn.end - turn.ready, waiting += turn.ready - turn.begin;
    waits[fmt::format("{} waits for {}", without_layer(timeline.stages[turn.stage]),
                      without_layer(awaited_by(timeline, turn)))] += turn.ready - turn.begin;
  }
  const double all = double(std::max<Index>(workgroups * length_of(timeline), 1)) / 100;
  std::string text = fmt::format("step: {:.1f} us on {} workgroups: {:.0f}% running, {:.0f}% waiting, {:.0f}% idle\n",
                                 double(length_of(timeline)) / 1000, workgroups, running / all, waiting / all,
                                 100 - (running + waiting) / all);
  std::vector<std::pair<std::string, Index>> gaps{waits.begin(), waits.end()};
  std::ranges::sort(gaps, std::greater{}, [](const auto& gap) { return gap.second; });
  gaps.resize(std::min(gaps.size(), kShown));
  for (const auto& [what, time] : gaps)
    text += fmt::format("  {:7.1f} us a workgroup: {}\n", double(time) / 1000 / double(workgroups), what);
  return text;
}

Trace::Trace(const std::filesystem::path& path)
    : file_(path, {{"a trace", [](const auto& file) { return is_marked(file, kOpening, ""); }}}) {}

std::string Trace::finish() {
  if (timeline_.turns.empty()) fail("--trace: no decode step ran, since the first id comes from the prompt");
  file_.append(trace_text(timeline_));
  file_.finish();
  return summarize(timeline_);
}

}  // namespace ferry::tools
