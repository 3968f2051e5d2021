#include "ops/resident/program.hpp"

#include <algorithm>
#include <utility>

namespace ferry::resident {
namespace {

constexpr Index kControlWords = sizeof(Control) / 4;

void clear_words(Context& ctx, const View& words) {
  ctx.upload({std::vector<std::int32_t>(words.size()).data(), words.extents()}, words);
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
  workers_ = std::uint32_t(plan.workers()), exchanges_ = plan.exchanges() + (stages_.back().kind == Kind::ending);
  const Wiring wiring{plan.ports()};
  mirrors_ = Buffer{ctx, Type::i32, {wiring.mirror_bytes() / 4}};
  notes_ = Buffer{ctx, Type::e8m0, {count, kNoteBytes}};
  wiring.connect(static_cast<std::byte*>(mirrors_.data()), stages_, names_);
  ctx.upload({stages_.data(), list_.type(), list_.extents()}, list_);
}

Index Program::run(Index steps, const Limits& limits, std::vector<Turn>* turns, Peers* peers,
                   const std::function<void()>& meet) {
  const Index workgroups = limits.workgroups > 0 ? limits.workgroups : ctx_.info().compute_units;
  const bool is_fresh = std::exchange(is_fresh_, true);
  clear_words(ctx_, control_);
  if (is_fresh) clear_words(ctx_, mirrors_);
  if (peers) peers->each = exchanges_;
  if (peers && limits.stall > 0) peers->latency = limits.stall, peers->spared = 63;
  std::vector<Stamps> stamps(turns ? stages_.size() * workgroups : 0);
  const Buffer stamped{ctx_, Type::i32, {Index(stamps.size() * sizeof(Stamps) / 4)}};
  clear_words(ctx_, stamped);
  if (meet) meet();
  Call call{ctx_, "resident"};
  ResidentCall arguments{.stages = static_cast<const Stage*>(list_.data()),
                         .count = int(stages_.size()),
                         .steps = int(steps),
                         .workgroups = int(workgroups),
                         .most_workers = workers_,
                         .era = era_,
                         .patience = limits.patience,
                         .control = static_cast<Control*>(control_.data()),
                         .flags = static_cast<std::uint32_t*>(control_.data()) + kControlWords,
                         .stamps = static_cast<Stamps*>(stamped.data()),
                         .peers = peers ? *peers : Peers{},
                         .notes = static_cast<std::byte*>(notes_.data()),
                         .unnoted = is_fresh ? stages_.data() : nullptr};
  call.require(call.run_tuned(arguments), "it needs tuned kernels");

  Control control{};
  ctx_.download(control_.slice(0, 0, 4), {&control, Type::i32, {4}});
  if (control.stopped > 0) steps = control.stopped;
  if (peers) peers->before += std::uint32_t(steps) * exchanges_;
  if (const std::uint32_t failed = control.failed % Control::kForRanks; failed > 0)
    fail("resident: the GPU gave up waiting for {} \"{}\"",
         control.failed > failed ? "the other ranks in" : "the input of", names_[failed - 1]);
  is_fresh_ = false, era_ = std::uint32_t(era_ + steps) % kEras;
  ctx_.download(stamped, {stamps.data(), Type::i32, stamped.extents()});
  if (turns) *turns = turns_of(stamps, workgroups);
  return steps;
}

}  // namespace ferry::resident
