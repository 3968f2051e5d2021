#include "ops/resident/program.hpp"

#include <algorithm>

namespace ferry::resident {
namespace {

constexpr Index kControlWords = sizeof(Control) / 4;

Buffer zero_words(Context& ctx, Index count) {
  Buffer words{ctx, Type::i32, {count}};
  ctx.upload({std::vector<std::int32_t>(count).data(), {count}}, words);
  return words;
}

std::vector<Turn> turns_of(const std::vector<Stamps>& stamps, Index workgroups) {
  std::vector<Turn> turns;
  std::uint32_t origin = 0;
  Index earliest = 0;
  for (Index i = 0; i < std::ssize(stamps); ++i) {
    if (stamps[i].begin == 0) continue;
    if (turns.empty()) origin = stamps[i].begin;
    const auto since = [&](std::uint32_t time) { return Index{std::int32_t(time - origin)}; };
    turns.push_back({int(i % workgroups), int(i / workgroups), since(stamps[i].begin), since(stamps[i].ready),
                     since(stamps[i].end)});
    earliest = lesser(earliest, turns.back().begin);
  }
  for (Turn& turn : turns) turn.begin -= earliest, turn.ready -= earliest, turn.end -= earliest;
  return turns;
}

}  // namespace

Program::Program(Context& ctx, const std::function<void(Plan&)>& describe) : ctx_(ctx) {
  Plan counter{ctx, nullptr, nullptr};
  ctx.workspace_for([&] { describe(counter); });
  const Index count = std::ssize(counter.stages());
  control_ = Buffer{ctx, Type::i32, {kControlWords + count * kFlagStride}};
  scratch_ = Buffer{ctx, Type::e8m0, {counter.bytes()}};
  list_ = Buffer{ctx, Type::e8m0, {count, Index{sizeof(Stage)}}};
  Plan plan{ctx, static_cast<std::byte*>(scratch_.data()), static_cast<const Control*>(control_.data())};
  describe(plan);
  stages_ = plan.stages(), names_ = plan.names();
  ctx.upload({stages_.data(), list_.type(), list_.extents()}, list_);
}

Index Program::run(Index steps, const Limits& limits, std::vector<Turn>* turns) {
  const Index workgroups = limits.workgroups > 0 ? limits.workgroups : ctx_.info().compute_units;
  ctx_.upload({std::vector<std::int32_t>(control_.size()).data(), control_.extents()}, control_);
  std::vector<Stamps> stamps(turns ? stages_.size() * workgroups : 0);
  const Buffer stamped = zero_words(ctx_, Index(stamps.size() * sizeof(Stamps) / 4));
  Call call{ctx_, "resident"};
  ResidentCall arguments{.stages = static_cast<const Stage*>(list_.data()),
                         .count = int(stages_.size()),
                         .steps = int(steps),
                         .workgroups = int(workgroups),
                         .patience = limits.patience,
                         .control = static_cast<Control*>(control_.data()),
                         .flags = static_cast<std::uint32_t*>(control_.data()) + kControlWords,
                         .stamps = static_cast<Stamps*>(stamped.data())};
  call.require(call.run_tuned(arguments), "it needs tuned kernels");

  Control control{};
  ctx_.download(control_.slice(0, 0, 4), {&control, Type::i32, {4}});
  if (const std::size_t failed = control.failed; failed > 0)
    fail("resident: the GPU gave up waiting for {}",
         failed > names_.size() ? "the end of a step" : fmt::format("the input of \"{}\"", names_[failed - 1]));
  ctx_.download(stamped, {stamps.data(), Type::i32, stamped.extents()});
  if (turns) *turns = turns_of(stamps, workgroups);
  return control.stopped > 0 ? control.stopped : steps;
}

}  // namespace ferry::resident
