#include "ops/common/trial.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry {
namespace {

// So few are kept that no last bit decides among them.
void try_sample(Context& ctx) {
  Trial trial{ctx};
  const View logits = trial.random(Type::f32, {2, 3000}, -9, 9), ids = trial.unwritten(Type::i32, {2});
  const View counters = trial.integers({4}, {1, 0, 2, 0});
  trial.compare("top-k and top-p", {ids}, [&] {
    sample(ctx, logits, {.temperature = 1, .top_k = 9, .top_p = 0.5f}, {counters.data(), Type::i64, {2}}, ids);
  });
}

void try_advance(Context& ctx) {
  Trial trial{ctx};
  const View state = trial.unwritten(Type::i32, {5, 2});
  const std::vector<std::int32_t> start{1, 0, 2, 0, 7, 8, 0, 0, 3, 4};
  const View ids = trial.integers({2}, {5, 6});
  const auto row = [&](Index r) { return static_cast<std::int32_t*>(state[r].data()); };
  trial.compare("2 rows", {state}, [&] {
    ctx.upload({start.data(), state.extents()}, state);
    advance(ctx, {2, static_cast<const std::int32_t*>(ids.data()), row(2), row(3), row(4),
                  static_cast<std::int64_t*>(state.data())});
  });
}

}  // namespace

FirstUse first_use(const SampleCall&) { return {"any filters", try_sample}; }
FirstUse first_use(const AdvanceCall&) { return {"any rows", try_advance}; }

}  // namespace ferry
