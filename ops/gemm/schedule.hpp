// What the portable and the tuned `gemm` share in choosing how to run a product. Each has a Model of its kernels:
//
//   Model::Plan
//   model.for_each_plan(call, visit)   calls `visit(plan, transposed, Round)` for each that is worth trying
//   model.nanoseconds(call, plan)      with the call already transposed
//   model.key()                        all that those depend on besides the call
#pragma once

#include <array>
#include <cmath>
#include <utility>

#include "ops/gemm/kernels.hpp"

namespace ferry::gemms {

constexpr double kLaunchNanoseconds = 4000;

/// The tiles that a GPU works on at once. None for a plan without tiles.
struct Round {
  Index tiles = 0, rows = 0, columns = 0;
};

/// A product whose last round would leave much of the GPU idle is cut in two, and the rest has a plan of its own.
template <class Model>
class Schedule {
 public:
  using Plan = typename Model::Plan;

  /// Planning takes as long as several launches, so the latest few are kept.
  static Schedule of(const Model& model, const GemmCall& g) {
    using Key = std::pair<std::array<Index, 21>, decltype(model.key())>;
    thread_local std::array<std::pair<Key, Schedule>, 16> known{};
    thread_local std::size_t added = 0;
    Key key{{g.c.extent(0), g.c.extent(1), g.c.extent(2), g.a.extent(2), g.beta == 0, g.is_fused()}, model.key()};
    Index* next = &key.first[6];
    for (const ConstView& view : {g.a, g.b, ConstView{g.c}}) {
      for (int d = 0; d < 3; ++d) *next++ = view.stride(d);
      *next++ = Index(std::uintptr_t(view.data()) % 16), *next++ = Index(view.type());
    }
    for (const auto& [its, schedule] : known)
      if (its == key) return schedule;
    return (known[added++ % known.size()] = {key, Schedule{model, g}}).second;
  }

  Schedule() = default;
  double nanoseconds() const { return first_.nanoseconds + (dimension_ ? kLaunchNanoseconds + rest_.nanoseconds : 0); }

  /// Calls `run(call, plan)` for each part. Only the last has splits.
  template <class Run>
  void for_each_part(const GemmCall& g, Run run) const {
    const auto start = [&](const GemmCall& part, const Choice& choice) {
      run(choice.transposed ? transposed(part) : part, choice.plan);
    };
    if (!dimension_) return start(g, first_);
    start(g.part(dimension_, 0, cut_), first_);
    start(g.part(dimension_, cut_, g.c.extent(dimension_) - cut_), rest_);
  }

 private:
  struct Choice {
    Plan plan{};
    bool transposed = false;
    double nanoseconds = INFINITY;
  };

  Schedule(const Model& model, const GemmCall& g) {
    Schedule cut;
    double hope = INFINITY;  // if the rest were as efficient as the first part
    first_ = choose(model, g, [&](const GemmCall& whole, const Plan& plan, bool transposes, const Round& round) {
      const Index down = ceil_div(whole.c.extent(1), round.rows), across = ceil_div(whole.c.extent(2), round.columns);
      const Index tiles = down * across / round.tiles * round.tiles;
      for (const int dimension : {1, 2}) {
        const Index extent = dimension == 1 ? tiles / across * round.rows : tiles / down * round.columns;
        if (extent == 0 || extent >= whole.c.extent(dimension)) continue;
        const double time = model.nanoseconds(whole.part(dimension, 0, extent), plan);
        if (const double all = time * double(whole.c.extent(dimension)) / double(extent); all < hope) {
          hope = all, cut.first_ = {plan, transposes, time};
          cut.dimension_ = transposes ? 3 - dimension : dimension, cut.cut_ = extent;
        }
      }
    });
    if (hope + kLaunchNanoseconds >= first_.nanoseconds) return;
    const Index left = g.c.extent(cut.dimension_) - cut.cut_;
    cut.rest_ = choose(model, g.part(cut.dimension_, cut.cut_, left), [](const auto&...) {});
    constexpr double kDoubt = 1.03;
    if (cut.nanoseconds() * kDoubt < nanoseconds()) *this = cut;
  }

  // It also shows `visit` each plan that could be cut.
  template <class Visit>
  static Choice choose(const Model& model, const GemmCall& g, Visit visit) {
    const GemmCall turned = transposed(g);
    Choice best;
    model.for_each_plan(g, [&](const Plan& plan, bool transposes, const Round& round) {
      const GemmCall& call = transposes ? turned : g;
      if (const double time = model.nanoseconds(call, plan); time < best.nanoseconds) best = {plan, transposes, time};
      if (round.tiles > 0 && plan.splits == 1 && g.c.extent(0) == 1) visit(call, plan, transposes, round);
    });
    return best;
  }

  Choice first_, rest_;
  int dimension_ = 0;  // of c, along which it is cut; or 0
  Index cut_ = 0;
};

}  // namespace ferry::gemms
