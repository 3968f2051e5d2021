// The cases of the first-use check, with the real kernels. tests/rocm covers when the check runs.
#include <ferry/attention.hpp>
#include <ferry/indexer.hpp>
#include <ferry/linear.hpp>
#include <ferry/moe.hpp>
#include <ferry/pooled.hpp>

#include <algorithm>
#include <set>

#include "support/paged.hpp"
#include "tests/emulator/core/surprises.hpp"

namespace ferry::test {
namespace {

using emulator::surprises;
using Launched = std::set<const void*>;

struct UntriedGpu {
  UntriedGpu() { surprises = {.untried = true}; }
  ~UntriedGpu() { surprises = {}; }

  static void project(Context& ctx, Type type, Index tokens, Index columns = 32) {
    const WeightsOnDevice matrix{ctx, weights(type, {16, columns}, Seed{1})};
    const OnDevice x{ctx, normal(Type::bf16, {tokens, columns}, Seed{2})}, out{ctx, nans(Type::bf16, {tokens, 16})};
    linear(ctx, x, matrix, out);
  }

  static void project_stack(Context& ctx, bool grouped, Index tokens) {
    const WeightsOnDevice stack{ctx, weights(Type::bf16, {2, 16, 32}, Seed{1})};
    const OnDevice x{ctx, normal(Type::bf16, {2, tokens, 32}, Seed{2})}, out{ctx, nans(Type::bf16, {2, tokens, 16})};
    if (!grouped) return batched_linear(ctx, x, stack, out);
    grouped_linear(ctx, x[0], OnDevice{ctx, integers({tokens}, Seed{3}, 0, 2)}, stack, out[0]);
  }

  static void apply_experts(Context& ctx, Index tokens) {
    const WeightsOnDevice stack{ctx, weights(Type::e2m1x2, {2, 32, 32}, Seed{1})};
    const OnDevice x{ctx, normal(Type::bf16, {tokens, 32}, Seed{2})}, ids{ctx, integers({tokens, 1}, Seed{3}, 0, 2)};
    experts(ctx, x, ids, {stack, stack, stack}, OnDevice{ctx, nans(Type::bf16, {tokens, 1, 32})});
  }

  static void attend(Context& ctx, Index keys) {
    const OnDevice q{ctx, normal(Type::bf16, {1, 4, 576}, Seed{1})},
        cache{ctx, normal(Type::bf16, {1, 8, 576}, Seed{2})};
    const OnDevice slots{ctx, integers({1, keys}, Seed{3}, 0, 8)}, out{ctx, nans(Type::bf16, {1, 4, 512})};
    mla_sparse(ctx, q, cache, slots, 0.1f, out);
  }

  static void select_keys(Context& ctx, Type type, Index keys) {
    const PagedBatch batch{type, 128, 16, {{keys, 1}}};
    const CacheOnDevice cache{ctx, batch};
    const OnDevice q{ctx, normal(Type::bf16, {1, 2, 128}, Seed{1})}, mix{ctx, normal(Type::f32, {1, 2}, Seed{2})};
    const OnDevice scores{ctx, nans(Type::f32, {1, keys})};
    write_cache(ctx, q[0], OnDevice{ctx, list({0, 1})}, cache);
    index_scores(ctx, q, mix, cache, BatchOnDevice{ctx, batch}, 1, scores);
    top_k(ctx, scores, {}, OnDevice{ctx, nans(Type::i32, {1, 4})});
  }

  static void merge(Context& ctx, Index count) {
    merge_attention(ctx, OnDevice{ctx, normal(Type::bf16, {count, 1, 1, 64}, Seed{1})},
                    OnDevice{ctx, normal(Type::f32, {count, 1, 1}, Seed{2})},
                    OnDevice{ctx, nans(Type::bf16, {1, 1, 64})});
  }

  static void sum_up(Context& ctx, Index hidden) {
    const OnDevice y{ctx, normal(Type::bf16, {1, 2, hidden}, Seed{1})}, mix{ctx, normal(Type::f32, {1, 2}, Seed{2})};
    weighted_sum(ctx, y, mix, {}, OnDevice{ctx, nans(Type::bf16, {1, hidden})});
  }

  static void choose(Context& ctx, Type type, Scoring scoring, Index tokens) {
    const OnDevice logits{ctx, normal(type, {tokens, 8}, Seed{1})}, ids{ctx, integers({tokens, 2}, Seed{2}, 0, 1)};
    route(ctx, logits, {scoring}, ids, OnDevice{ctx, nans(Type::f32, {tokens, 2})});
  }

  static Launched launched_by(const std::function<void()>& calls) {
    std::vector<const void*> launches;
    surprises.launches = &launches;
    calls();
    surprises.launches = nullptr;
    return {launches.begin(), launches.end()};
  }

  // The first call is of the least size, and yet no later one may meet a kernel that has not been checked.
  static void require_coverage(const std::function<void(Index)>& call, std::initializer_list<Index> sizes) {
    const Launched checked = launched_by([&] { call(1); });
    for (const Index size : sizes) {
      CAPTURE(size);
      const Launched later = launched_by([&] { call(size); });
      CHECK(!later.empty());
      CHECK(std::ranges::includes(checked, later));
    }
  }

  static bool has_fp8(const Context& ctx) {
    return ctx.info().architecture == "gfx942" || ctx.info().architecture == "gfx950";
  }
};

}  // namespace

TEST_CASE_METHOD(UntriedGpu, "a first use passes, and checks the kernels of every size of call", "[first_use]") {
  Context ctx = context();
  for (const Activations activations : {Activations::wide, Activations::fp8}) {
    if (activations == Activations::fp8 && !has_fp8(ctx)) continue;
    ctx.set_activations(activations);
    for (const Type type : {Type::bf16, Type::e4m3, Type::e2m1x2}) {
      if (type == Type::bf16 && activations == Activations::fp8) continue;
      CAPTURE(name_of(type), int(activations));
      require_coverage([&](Index tokens) { project(ctx, type, tokens == 3 ? 1 : tokens, tokens == 3 ? 2048 : 32); },
                       {2, 3, 17, 33, 200});
    }
    require_coverage([&](Index tokens) { apply_experts(ctx, tokens); }, {2, 30, 200});
  }
  for (const bool grouped : {false, true})
    require_coverage([&](Index tokens) { project_stack(ctx, grouped, tokens); }, {2, 30, 200});
  require_coverage([&](Index keys) { attend(ctx, keys); }, {256});
  require_coverage([&](Index count) { merge(ctx, count); }, {9});
  for (const Type type : {Type::bf16, Type::e4m3, Type::e2m1x2}) {
    Context fresh = context();
    require_coverage([&](Index keys) { select_keys(fresh, type, keys); }, {200});
  }
  require_coverage([&](Index hidden) { sum_up(ctx, hidden); }, {8});
  for (const Type type : {Type::f32, Type::bf16})
    for (const Scoring scoring : {Scoring::sigmoid, Scoring::softmax})
      require_coverage([&](Index tokens) { choose(ctx, type, scoring, tokens); }, {9});
}

TEST_CASE_METHOD(UntriedGpu, "a first use passes where DeepSeek-V4's heads read their cache in place", "[first_use]") {
  Context ctx = context();
  const OnDevice q{ctx, normal(Type::bf16, {1, 2, 512}, Seed{1})}, keys{ctx, normal(Type::bf16, {1, 512}, Seed{2})};
  const OnDevice frequencies{ctx, normal(Type::f32, {32}, Seed{3})}, sinks{ctx, normal(Type::f32, {2}, Seed{4})};
  const OnDevice cache{ctx, nans(Type::bf16, {1, 8, 512})}, out{ctx, nans(Type::bf16, {1, 2, 512})};
  const OnDevice table{ctx, Array{Type::i32, {1, 1}, 0.0}}, lengths{ctx, list({1})};
  const PooledHeads heads{.q = q,
                          .keys = keys,
                          .gain = keys[0],
                          .eps = 1e-6f,
                          .rotation = {frequencies},
                          .scale = 0.05f,
                          .sinks = sinks,
                          .window = 5,
                          .cache = cache};
  attend_pooled(ctx, heads, {table, lengths}, out);
  CHECK(
      std::ranges::any_of(ctx.kernels_run(), [](const KernelUse& use) { return use.op == "mla_sparse" && use.tuned; }));
}

TEST_CASE_METHOD(UntriedGpu, "a first use catches a wrong lane layout, and portable kernels go on", "[first_use]") {
  surprises.product_row_shift = 1;
  Context ctx = context();
  CHECK_THROWS_WITH(project(ctx, Type::e4m3, 1),
                    Says("linear: the tuned kernel for bf16 x, e4m3 weights and bf16 out failed the check") &&
                        Says("where the portable kernel gives") && Says("set_kernels(Kernels::portable)"));
  CHECK_THROWS_WITH(apply_experts(ctx, 1), Says("experts: the tuned kernel"));
  CHECK_THROWS_WITH(attend(ctx, 1), Says("mla_sparse: the tuned kernel"));
  CHECK(ctx.kernels_run().empty());
  CHECK_THROWS_WITH(select_keys(ctx, Type::e4m3, 1), Says("index_scores: the tuned kernel"));
  ctx.set_kernels(Kernels::portable);
  CHECK_NOTHROW(project(ctx, Type::e4m3, 1));
}

TEST_CASE_METHOD(UntriedGpu, "a first use with FP8 activations catches the wrong dialect", "[first_use]") {
  Context ctx = context();
  if (ctx.info().architecture != "gfx942") SKIP("it needs gfx942");
  surprises.fnuz_factor = 2;
  ctx.set_activations(Activations::automatic);
  CHECK_NOTHROW(project(ctx, Type::e4m3, 1));
  CHECK_THROWS_WITH(project(ctx, Type::e4m3, 100), Says("with x rounded to FP8, failed the check"));
}

TEST_CASE_METHOD(UntriedGpu, "a first use catches a kernel that writes nothing", "[first_use]") {
  Context scout = context(), ctx = context();
  sum_up(scout, 8);
  surprises.lost_kernel = *launched_by([&] { sum_up(scout, 8); }).begin();
  CHECK_THROWS_WITH(sum_up(ctx, 1), Says("weighted_sum: the tuned kernel") && Says("nan in row 0, column 0"));
}

TEST_CASE_METHOD(UntriedGpu, "a first use needs none of the caller's workspace", "[first_use]") {
  Context ctx = context();
  const OnDevice workspace{ctx, Array{Type::f32, {4}, 7.0}};
  ctx.use_workspace(workspace);
  project(ctx, Type::bf16, 1);
  CHECK(workspace.download().values == std::vector<double>(4, 7.0));
  CHECK(ctx.last_kernel().tuned);
  CHECK(ctx.last_kernel().calls == 1);
}

}  // namespace ferry::test
