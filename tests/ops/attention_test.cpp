#include <ferry/attention.hpp>

#include <cmath>

#include "support/paged.hpp"

namespace ferry::test {
namespace {

constexpr float kScale = 0.11f;

struct Result {
  Array out, lse;
};

// Runs every kernel that there is: densely, or on the rows of `slots`.
std::vector<Result> run_mla(const PagedBatch& batch, const Array& q, Index rank, const Array& slots = {}) {
  Context ctx = context();
  const OnDevice queries{ctx, q};
  const CacheOnDevice cache{ctx, batch};
  const bool tunable = is_vulkan() || (q.type == Type::bf16 && q.columns() == 576 && rank == 512);
  std::vector<Result> results;
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels == Kernels::tuned && !tunable ? Kernels::automatic : kernels);
    const OnDevice out{ctx, nans(q.type, {q.shape[0], q.shape[1], rank})};
    const OnDevice lse{ctx, nans(Type::f32, {q.shape[0], q.shape[1]})};
    const auto call = [&] {
      if (slots.shape.rank() > 0) return mla_sparse(ctx, queries, cache, OnDevice{ctx, slots, 1}, kScale, out, lse);
      mla_dense(ctx, queries, cache, BatchOnDevice{ctx, batch}, kScale, out, lse);
    };
    // A workspace of exactly the size asked for, and full of NaN.
    const Buffer stale{ctx, Type::e4m3, {ctx.workspace_for(call)}};
    ctx.upload({std::vector(stale.size(), std::byte{0xFF}).data(), Type::e4m3, stale.extents()}, stale);
    ctx.use_workspace(stale);
    call();
    CHECK(ctx.last_kernel().tuned == (kernels == Kernels::tuned && tunable));
    results.push_back({out.download(), lse.download()});
  }
  return results;
}

void check_against_reference(const PagedBatch& batch, Index heads, Index rank, const Array& slots = {}) {
  const bool sparse = slots.shape.rank() > 0;
  const Index tokens = sparse ? slots.rows() : batch.tokens();
  const Array q = normal(batch.query_type(), {tokens, heads, batch.cache.columns()}, Seed{1});
  reference::Attention expected;
  for (Index t = 0; t < tokens; ++t) {
    const auto token = reference::mla(q[t], batch.keys(sparse ? slots[t].values : batch.visible[t]), rank, kScale);
    expected.out.append(token.out);
    expected.lse.append(token.lse);
  }
  for (const Result& result : run_mla(batch, q, rank, slots)) {
    CHECK(worst_ratio(result.out, expected.out) <= 1);
    CHECK(worst_ratio(result.lse, expected.lse) <= 1);
    CHECK(reference::worst_row_error(result.out, expected.out.values) <= 0x1p-7);
  }
}

struct Sizes {
  Index heads, width, rank, page_size;
};

// The real shape; heads past a tile of 64; sizes that divide by nothing; a rank that takes two waves.
auto sizes() {
  return Catch::Generators::values(
      {Sizes{20, 576, 512, 64}, Sizes{65, 576, 512, 16}, Sizes{3, 45, 31, 7}, Sizes{2, 600, 536, 1}});
}

}  // namespace

TEST_CASE("mla_dense keeps its error bound over a ragged batch of prefill and decode", "[attention][teams]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  const Sizes s = GENERATE(sizes());
  const Index longest = GENERATE(65, 530);  // in one piece, and split
  CAPTURE(type, s.heads, s.width, longest);
  check_against_reference({type, s.width, s.page_size, {{5, 5}, {longest, 1}, {9, 0}, {64, 2}}}, s.heads, s.rank);
}

TEST_CASE("mla_sparse keeps its error bound", "[attention]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  const Sizes s = GENERATE(sizes());
  const Index k = GENERATE(0, 37, 530);
  CAPTURE(type, s.heads, s.width, k);
  const PagedBatch batch{type, s.width, s.page_size, {{300, 1}}};
  Array slots = integers({2, k}, Seed{5}, 0, 310);  // repeats, and now and then no key
  const double absent[] = {-1, double(batch.cache.rows()), INT32_MAX, INT32_MIN};
  for (double& slot : slots.values) slot = slot < 300 ? batch.visible[0][Index(slot)] : absent[Index(slot) % 4];
  check_against_reference(batch, s.heads, s.rank, slots);
}

TEST_CASE("a packed cache is read exactly, densely and sparsely", "[attention][teams]") {
  const Index heads = GENERATE(8, 20);
  CAPTURE(heads);
  const PagedBatch batch{Type::e4m3, 576, 64, {{63, 2}, {0, 1}, {to_fill_a_gpu(700, 130), 1}}};
  check_against_reference(batch, heads, 512);
  Array slots = integers({2, sized(333, 70)}, Seed{5}, 0, 140);
  for (double& slot : slots.values) slot = slot < 130 ? batch.visible[3][Index(slot)] : slot < 135 ? -1 : INT32_MAX;
  check_against_reference(batch, heads, 512, slots);
}

TEST_CASE("a lone token keeps the error bound, with no keys and with several shares of them", "[attention]") {
  const Type type = GENERATE(Type::bf16, Type::e4m3);
  const Index keys = GENERATE(0, 31, to_fill_a_gpu(3000, 200));
  CAPTURE(type, keys);
  const PagedBatch batch{type, 576, 16, {{keys, 1}, {5, 0}}};
  check_against_reference(batch, 20, 512);
  Array slots{Type::i32, {1, keys}, batch.visible[0]};
  for (Index j = 0; j < keys; ++j) slots.values[j] = j % 9 == 4 || j / 64 == 1 ? -1 : slots.values[j];
  check_against_reference(batch, 3, 512, slots);
}

TEST_CASE("a packed cache may have any scales, and f32 queries", "[attention]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  PagedBatch batch{Type::bf16, 576, 16, {{40, 1}}};
  for (const double slot : batch.visible[0])  // scales either side of 256
    for (Index c = 384; c < 512; ++c) batch.cache.at(Index(slot), c) *= 0x1p15;
  const reference::StoredCache stored = reference::store_cache(batch.cache, Type::e4m3, 1.37);
  batch.cache = reference::cache_values(stored);
  Array q = normal(type, {1, 17, 576}, Seed{1}, 0.1);
  for (Index i = 0; i < q.size(); ++i) q.values[i] *= i % 576 / 128 == 3 ? 0x1p-15 : 1;
  Context ctx = context();
  const OnDevice out{ctx, nans(type, {1, 17, 512})};
  mla_dense(ctx, OnDevice{ctx, q}, CacheOnDevice{ctx, stored}, BatchOnDevice{ctx, batch}, kScale, out);
  CHECK(reference::worst_row_error(out.download(),
                                   reference::mla(q[0], batch.keys(batch.visible[0]), 512, kScale).out.values) <=
        (type == Type::f32 ? 0x1p-18 : 0x1p-6));
}

TEST_CASE("more tokens than workgroups, and more keys in one than in all the rest, are shared out", "[attention]") {
  const Index heads = GENERATE(2, sized(24, 3));
  std::vector<PagedBatch::Sequence> sequences;
  for (Index s = 0; s < to_fill_a_gpu(300, 9); ++s)
    sequences.push_back({s == 7 ? to_fill_a_gpu(5000, 300) : s % 9, s % 5});
  check_against_reference({Type::bf16, 576, 16, sequences}, heads, 512);
}

TEST_CASE("scores that keep rising by far more than a tile's spread are rescaled", "[attention][edge]") {
  PagedBatch batch{Type::bf16, 576, 64, {{to_fill_a_gpu(9000, 200), GENERATE(1, 2)}}};
  for (Index s = 0; s < std::ssize(batch.visible[0]); ++s)
    for (Index c = 512; c < 576; ++c) batch.cache.at(Index(batch.visible[0][s]), c) *= 1 << s / 64 % 3 * 2;
  check_against_reference(batch, 17, 512);
}

TEST_CASE("merge_attention keeps its error bound, and skips parts with no keys", "[attention]") {
  const auto [type, rank] = GENERATE(table<Type, Index>({{Type::f32, 13}, {Type::bf16, 520}}));
  const Index count = GENERATE(0, 3, 13, 70);
  CAPTURE(type, count);
  Array parts = normal(type, {count, 2, 3, rank}, Seed{1}), part_lse = normal(Type::f32, {count, 2, 3}, Seed{2}, 9);
  for (Index i = 0; i < part_lse.size(); ++i) {
    if (i % 6 != 4 && i % 5 != 2) continue;
    part_lse.values[i] = i % 4 < 2 ? HUGE_VAL : -HUGE_VAL;
    std::fill_n(&parts.at(i, 0), rank, NAN);
  }
  const reference::Attention expected = reference::merge_attention(parts, part_lse);
  Context ctx = context();
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(type == Type::bf16 ? kernels : Kernels::automatic);
    const OnDevice out{ctx, nans(type, {2, 3, rank})}, lse{ctx, nans(Type::f32, {2, 3})};
    merge_attention(ctx, OnDevice{ctx, parts}, OnDevice{ctx, part_lse}, out, lse);
    CHECK(worst_ratio(out.download(), expected.out) <= 1);
    CHECK(worst_ratio(lse.download(), expected.lse) <= 1);
  }
}

TEST_CASE("a token with no key gets zeros and -infinity, whatever the workspace held", "[attention][edge]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  const PagedBatch batch{type, 576, 64, {{0, 1}, {1, 1}, {4096, 1}}};
  check_against_reference(batch, 4, 512);

  const Index k = GENERATE(128, 1024);
  Array slots{Type::i32, {2, k}, -1.0};
  for (Index j = 0; j < 5; ++j) slots.at(1, 64 + j) = batch.visible[2][j];
  check_against_reference(batch, k == 128 ? 4 : sized(20, 2), 512, slots);
}

TEST_CASE("NaN in unused cache rows changes no bit of attention", "[attention][edge]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  const PagedBatch poisoned{type, 576, 64, {{13, 1}, {65, 1}}};
  PagedBatch clean = poisoned;
  for (double& value : clean.cache.values) value = std::isnan(value) ? 0 : value;
  const Array q = normal(type, {2, 16, 576}, Seed{1});
  const auto a = run_mla(poisoned, q, 512), b = run_mla(clean, q, 512);
  for (std::size_t i = 0; i < a.size(); ++i) CHECK(a[i].out.values == b[i].out.values);
}

TEST_CASE("each of several queries sees no later key", "[attention][edge]") {
  const auto [heads, queries] = GENERATE(std::pair{8, 2}, std::pair{16, 8}, std::pair{20, 4}, std::pair{128, 2});
  CAPTURE(heads, queries);
  if (heads == 128) skip_if_emulated();
  check_against_reference({Type::bf16, 576, 64, {{8, queries}, {65, queries}, {130, queries}}}, heads, 512);
}

TEST_CASE("without starts, sequences share the tokens equally", "[attention]") {
  Context ctx = context();
  const PagedBatch batch{Type::bf16, 576, 64, {{8, 2}, {70, 2}}};
  const BatchOnDevice ragged{ctx, batch};
  const OnDevice q{ctx, normal(Type::bf16, {4, 2, 576}, Seed{1})}, cache{ctx, batch.cache};
  const OnDevice a{ctx, nans(Type::bf16, {4, 2, 512})}, b{ctx, nans(Type::bf16, {4, 2, 512})};
  mla_dense(ctx, q, cache, ragged, kScale, a);
  mla_dense(ctx, q, cache, {ragged.page_table, ragged.lengths}, kScale, b);
  CHECK(a.download().values == b.download().values);
}

TEST_CASE("bad lengths, pages and starts on the device only take keys away", "[attention]") {
  PagedBatch batch{Type::bf16, 576, 64, {{128, 1}, {128, 1}, {128, 1}, {128, 1}, {128, 1}}};
  batch.lengths.values[0] = INT32_MAX;  // the page table ends at 128
  batch.lengths.values[1] = INT32_MIN;
  batch.visible[1].clear();
  batch.page_table.at(2, 1) = double(batch.cache.shape[0]);
  batch.visible[2].resize(64);
  batch.page_table.at(3, 0) = -5;
  batch.visible[3].erase(batch.visible[3].begin(), batch.visible[3].begin() + 64);
  batch.starts.values[5] = -9;  // the last token belongs to no sequence
  batch.visible[4].clear();
  check_against_reference(batch, GENERATE(4, sized(20, 1)), 512);
}

}  // namespace ferry::test
