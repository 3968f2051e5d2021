#include <ferry/fused.hpp>

#include <algorithm>
#include <cmath>

#include "support/paged.hpp"

namespace ferry::test {
namespace {

constexpr float kSoftmaxScale = 0.07f, kMagnitude = 1.1f, kEps = 1e-3f;

struct Form {
  Type type, latent, keys;
  Index rank, rotary, key_width;
  Pairing pairing;
  bool hadamard;
};
constexpr Form kPacked{Type::bf16, Type::e4m3, Type::e4m3, 512, 64, 128, Pairing::interleaved, true};

// Exact, where an Array's constructor would round.
Array exact(const Shape& shape, std::vector<double> values) {
  Array array{Type::f32, shape};
  array.values = std::move(values);
  return array;
}

Array columns_of(const Array& x, Index first, Index count) {
  Array part{x.type, {x.rows(), count}};
  for (Index i = 0; i < part.size(); ++i) part.values[i] = x.at(i / count, first + i % count);
  return part;
}

void set_columns(Array& x, Index first, const std::vector<double>& values) {
  const Index count = std::ssize(values) / x.rows();
  for (Index i = 0; i < std::ssize(values); ++i) x.at(i / count, first + i % count) = values[i];
}

// One decode step's inputs, on both sides. The caches start with other keys where this call's belong.
struct Step {
  static constexpr Index kHeads = 3, kIndexerHeads = 5;

  Step(Context& ctx, const Form& form, const std::vector<PagedBatch::Sequence>& sequences)
      : ctx(ctx),
        form(form),
        latents(form.latent, form.rank + form.rotary, 16, sequences),
        indexed(form.keys, form.key_width, 16, sequences),
        tokens(latents.tokens()) {}

  Attention attention() {
    return {device_q,
            on_device(q_rotary, 3),
            on_device(keys, 5),
            on_device(gain),
            kEps,
            {on_device(frequencies), Pairing::interleaved, kMagnitude},
            kSoftmaxScale,
            latent_cache};
  }
  Indexer indexer() {
    return {on_device(index_q, 1),
            on_device(mix),
            on_device(index_keys, 7),
            on_device(index_gain),
            on_device(bias),
            kEps,
            form.pairing,
            form.hadamard,
            0.5f,
            key_cache};
  }
  View on_device(const Array& array, Index padding = 0) { return held.emplace_back(ctx, array, padding); }

  // RoPE on the entries of x from `first` on.
  Array turned(Array x, Index first, Pairing pairing) const {
    Array positions{Type::i32, {tokens}};
    for (Index t = 0; t < tokens; ++t) positions.values[t] = std::max(double(latents.visible[t].size()) - 1, 0.0);
    const Array part = exact({tokens, x.rows() / tokens, form.rotary}, columns_of(x, first, form.rotary).values);
    set_columns(x, first, reference::rope(part, positions, frequencies, pairing, kMagnitude).values);
    return x;
  }
  Array rotated(const Array& x) const {
    return form.hadamard ? reference::hadamard(turned(x, 0, form.pairing)) : turned(x, 0, form.pairing);
  }

  // Only the tokens' own slots change, to the nearest that the format has.
  void check_written(const PagedBatch& before, const CacheOnDevice& cache, const Array& rows) const {
    Array expected = before.cache;
    for (Index t = 0; t < tokens; ++t)
      if (!before.visible[t].empty())
        std::ranges::copy(rows[t].values, &expected.at(Index(before.visible[t].back()), 0));
    expected = reference::cache_values(reference::store_cache(expected, cache.type()));
    Array actual = cache.download();
    for (Array* array : {&expected, &actual})
      std::ranges::replace_if(array->values, [](double v) { return std::isnan(v); }, 9);
    CHECK(reference::worst_row_error(actual, expected.values) <= (cache.type() == Type::f32 ? 0x1p-18 : 0x1p-9));
  }

  void check_attended(const Array& out, const Array& lse, const std::vector<std::vector<double>>& slots) const {
    PagedBatch after = latents;
    after.cache = latent_cache.download();
    const Array queries = device_q.download();
    for (Index t = 0; t < tokens; ++t) {
      const reference::Attention expected = reference::mla(queries[t], after.keys(slots[t]), form.rank, kSoftmaxScale);
      CHECK(worst_ratio(out[t], expected.out) <= 1);
      CHECK(worst_ratio(lse[t], expected.lse) <= 1);
    }
  }

  Context& ctx;
  Form form;
  PagedBatch latents, indexed;
  Index tokens;
  Array q = normal(form.type, {tokens, kHeads, form.rank + form.rotary}, Seed{1});
  Array q_rotary = normal(form.type, {tokens, kHeads, form.rotary}, Seed{2});
  Array keys = normal(form.type, {tokens, form.rank + form.rotary}, Seed{3}, 0.1);
  Array gain = normal(form.type, {form.rank}, Seed{4});
  Array frequencies = normal(Type::f32, {form.rotary / 2}, Seed{5}, 0.1);
  Array index_q = normal(form.type, {tokens, kIndexerHeads, form.key_width}, Seed{6});
  Array mix = normal(Type::f32, {tokens, kIndexerHeads}, Seed{7});
  Array index_keys = normal(form.type, {tokens, form.key_width}, Seed{8}, 0.1);
  Array index_gain = normal(form.type, {form.key_width}, Seed{9}), bias = normal(form.type, {form.key_width}, Seed{10});
  OnDevice device_q{ctx, q}, out{ctx, nans(form.type, {tokens, kHeads, form.rank})};
  OnDevice lse{ctx, nans(Type::f32, {tokens, kHeads})};
  CacheOnDevice latent_cache{ctx, latents}, key_cache{ctx, indexed};
  BatchOnDevice batch{ctx, latents};
  std::vector<OnDevice> held = {};
};

}  // namespace

TEST_CASE("attend's norms are right where the squares overflow", "[attention][fused]") {
  Context ctx = context();
  const auto caches = [&](double size) {
    Step step{ctx, {Type::bf16, Type::bf16, Type::bf16, 512, 64, 128, Pairing::interleaved, false}, {{3, 1}}};
    for (Index j = 0; j < 512; ++j) step.keys.values[j] *= size;
    for (double& entry : step.index_keys.values) entry *= size;
    attend(ctx, step.attention(), step.indexer(), step.batch, {}, step.out);
    const auto slot = Index(step.latents.visible[0].back()), other = Index(step.indexed.visible[0].back());
    return std::pair{step.latent_cache.download()[slot / 16][slot % 16],
                     step.key_cache.download()[other / 16][other % 16]};
  };
  const auto usual = caches(0x1p20), huge = caches(0x1p100);
  CHECK(reference::worst_row_error(huge.first, usual.first.values) <= 0x1p-8);
  CHECK(reference::worst_row_error(huge.second, usual.second.values) <= 0x1p-8);
}

TEST_CASE("attend stores its keys, selects as a full sort does, and attends to those", "[attention][fused]") {
  const Form form =
      GENERATE(Form{kPacked}, Form{Type::bf16, Type::bf16, Type::e2m1x2, 512, 64, 128, Pairing::half_split, false},
               Form{Type::f32, Type::f32, Type::f32, 125, 10, 21, Pairing::half_split, false});
  CAPTURE(form.latent, form.keys, form.rank);
  constexpr Index kKept = 16;
  Context ctx = context();
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels == Kernels::tuned && form.type == Type::f32 ? Kernels::automatic : kernels);
    Step step{ctx, form, {{17, 3}, {0, 1}, {5, 0}, {70, 1}}};  // either side of k and of a page
    const OnDevice selection{ctx, nans(Type::i32, {step.tokens, kKept})};
    attend(ctx, step.attention(), step.indexer(), step.batch, selection, step.out, step.lse);

    Array latents = step.keys, queries = step.q;
    set_columns(latents, 0, reference::rms_norm(columns_of(latents, 0, form.rank), step.gain, kEps).values);
    step.check_written(step.latents, step.latent_cache, step.turned(latents, form.rank, Pairing::interleaved));
    const auto normed = reference::layer_norm(step.index_keys, step.index_gain, step.bias, kEps).values;
    step.check_written(step.indexed, step.key_cache, step.rotated(exact(step.index_keys.shape, normed)));
    set_columns(queries, form.rank, step.turned(step.q_rotary, 0, Pairing::interleaved).values);
    CHECK(reference::worst_row_error(step.device_q.download(), queries.values) <=
          (form.type == Type::f32 ? 0x1p-20 : 0x1p-9));

    step.indexed.cache = step.key_cache.download();
    const Array index_q{form.type, step.index_q.shape, step.rotated(step.index_q).values},
        chosen = selection.download();
    std::vector<std::vector<double>> slots;
    for (Index t = 0; t < step.tokens; ++t) {
      const std::vector<double>& visible = step.indexed.visible[t];
      const auto scores = reference::index_scores(index_q[t], step.mix[t].values, step.indexed.keys(visible), 0.5);
      for (double& entry : slots.emplace_back(reference::top_k(scores.values, kKept)))
        entry = entry < 0 ? -1 : visible[Index(entry)];
      CHECK(chosen[t].values == slots[t]);
    }
    step.check_attended(step.out.download(), step.lse.download(), slots);

    const OnDevice shared{ctx, nans(form.type, step.out.extents())};
    attend(ctx, step.attention(), {}, step.batch, selection, shared);
    CHECK((shared.bytes() == step.out.bytes()));
  }
}

TEST_CASE("in a long prompt, attend leaves out no key of a short selection", "[attention][fused][long]") {
  skip_if_emulated();
  Context ctx = context();
  Form form = kPacked;
  form.hadamard = false;
  Step step{ctx, form, {{0, 250}, {190, 30}}};
  const OnDevice selection{ctx, nans(Type::i32, {step.tokens, 200})};  // of one to four tiles
  attend(ctx, step.attention(), step.indexer(), step.batch, selection, step.out, step.lse);
  const Array chosen = selection.download();
  std::vector<std::vector<double>> slots(step.tokens);
  for (Index t = 0; t < step.tokens; ++t) slots[t] = chosen[t].values;
  step.check_attended(step.out.download(), step.lse.download(), slots);
}

TEST_CASE("without a selection, attend is dense and still stores the indexer's keys", "[attention][fused]") {
  Context ctx = context();
  Form form = kPacked;
  form.latent = form.keys = Type::bf16;
  Step step{ctx, form, {{sized(90, 6), sized(70, 3)}}};  // many tokens make a wave take several heads
  Indexer indexer = step.indexer();
  indexer.q = indexer.weights = {};
  attend(ctx, step.attention(), indexer, step.batch, {}, step.out, step.lse);
  const auto normed = reference::layer_norm(step.index_keys, step.index_gain, step.bias, kEps).values;
  step.check_written(step.indexed, step.key_cache, step.rotated(exact(step.index_keys.shape, normed)));
  CHECK(reference::worst_row_error(columns_of(step.device_q.download(), 512, 64),
                                   step.turned(step.q_rotary, 0, Pairing::interleaved).values) <= 0x1p-8);
  step.check_attended(step.out.download(), step.lse.download(), step.latents.visible);
}

TEST_CASE("with room for a long context, tokens take turns in a bounded workspace", "[.large][attention][fused]") {
  skip_if_emulated();
  Context ctx = context();
  Step step{ctx, kPacked, {{40, 3}, {70, 4}}};
  const OnDevice selection{ctx, nans(Type::i32, {step.tokens, 16})}, in_turns{ctx, nans(Type::i32, {step.tokens, 16})};
  attend(ctx, step.attention(), step.indexer(), step.batch, selection, step.out);

  Array table{Type::i32, {2, 1 << 20}, -1.0};  // a token's scores then take 64 MiB
  set_columns(table, 0, step.latents.page_table.values);
  const Batch roomy{step.on_device(table), step.batch.lengths, step.batch.starts};
  const auto call = [&] { attend(ctx, step.attention(), step.indexer(), roomy, in_turns, step.out); };
  const std::vector<std::byte> before = step.out.bytes();
  CHECK_THROWS_WITH(call(), Says("attend: needs a workspace"));
  CHECK(ctx.workspace_for(call) <= 193 << 20);  // with that of top_k
  ctx.reserve_workspace(ctx.workspace_for(call));
  call();
  CHECK(in_turns.download().values == selection.download().values);
  CHECK((step.out.bytes() == before));
}

TEST_CASE("attend names a bad argument, and has written nothing", "[fused]") {
  Context ctx = context();
  Step step{ctx, kPacked, {{3, 1}}};
  const OnDevice selection{ctx, nans(Type::i32, {1, 4})};
  const auto with = [&](auto change) {
    Attention attention = step.attention();
    Indexer indexer = step.indexer();
    change(attention, indexer);
    attend(ctx, attention, indexer, step.batch, selection, step.out);
  };
  CHECK_THROWS_WITH(with([](Attention& a, Indexer&) { a.eps = 0; }), Says("attend: eps is 0"));
  CHECK_THROWS_WITH(with([](Attention& a, Indexer&) { a.q_rotary = a.q.slice(2, 512, 64); }),
                    Says("q overlaps q_rotary"));
  CHECK_THROWS_WITH(with([](Attention& a, Indexer& x) { a.cache = x.cache; }),
                    Says("132 bytes; expected e4m3 with 656"));
  CHECK_THROWS_WITH(with([](Attention&, Indexer& x) { x.cache = x.cache.slice(0, 0, 1); }), Says("the same pages"));
  CHECK_THROWS_WITH(with([](Attention&, Indexer& x) { x.keys = x.keys.slice(1, 0, 96); }), Says("hadamard needs"));
  CHECK_THROWS_WITH(with([](Attention&, Indexer& x) { x.weights = {}; }), Says("the indexer's weights is missing"));
  CHECK(step.device_q.download().values == step.q.values);
  CHECK((step.latent_cache.stored().bytes == step.latents.stored().bytes));
}

}  // namespace ferry::test
