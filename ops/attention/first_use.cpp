#include <ferry/attention.hpp>

#include "offload/call.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/attention/multi_head.hpp"
#include "ops/common/trial.hpp"

namespace ferry {
namespace {

// Some listed slots hold no key. The portable kernel takes no second cache.
void try_mla(Context& ctx, const MlaCall& like, Index tokens, Index heads, std::int32_t keys) {
  Trial trial{ctx};
  const Trial::Sequences sequences = trial.sequences(like.cache, like.q.extent(2), keys);
  const Batch batch{sequences.batch.page_table.slice(0, 0, tokens), sequences.batch.lengths.slice(0, 0, tokens)};
  const View q = trial.random(like.q.type(), {tokens, heads, like.q.extent(2)});
  const View out = trial.unwritten(like.out.type(), {tokens, heads, like.out.extent(2)});
  const View lse = trial.unwritten(Type::f32, {tokens, heads});
  std::vector<std::int32_t> entries(std::size_t{2} * keys);
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i] = i % 7 == 3 ? -1 : std::int32_t(entries.size() - 1 - i);
  const View slots = trial.integers({2, keys}, entries).slice(0, 0, tokens);
  const float scale = 0.25f;  // so that a few keys outweigh the rest
  trial.compare(fmt::format("{} keys", keys), {out, lse}, [&] {
    if (like.paging.listed) {
      mla_sparse(ctx, q, sequences.cache, slots, scale, out, lse);
    } else {
      mla_dense(ctx, q, sequences.cache, batch, scale, out, lse);
    }
  });
}

void try_merge(Context& ctx) {
  Trial trial{ctx};
  const View parts = trial.random(Type::bf16, {37, 2, 3, 128}), part_lse = trial.random(Type::f32, {37, 2, 3}, -4, 4);
  const View out = trial.unwritten(Type::bf16, {2, 3, 128}), lse = trial.unwritten(Type::f32, {2, 3});
  trial.compare("37 parts", {out, lse}, [&] { merge_attention(ctx, parts, part_lse, out, lse); });
}

void try_heads(Context& ctx, Index queries, Index keys) {
  Trial trial{ctx};
  const View q = trial.random(Type::bf16, {1, queries, 4, 128}), out = trial.unwritten(Type::bf16, q.extents());
  const View k = trial.random(Type::bf16, {1, keys, 2, 128}), v = trial.random(Type::bf16, k.extents());
  trial.compare(fmt::format("{} queries on {} keys", queries, keys), {out},
                [&] { multi_head_attention(ctx, q, k, v, 0.5, Mask::causal, out); });
}

// Every step at once, into f32. Packing is left out, since a last bit could move a value to another code.
void try_rows(Context& ctx) {
  Trial trial{ctx};
  const View cache = trial.unwritten(Type::f32, {1, 2, packed::kBlock}), frequencies = trial.random(Type::f32, {32});
  RowJob job = cache_job(trial.random(Type::bf16, {2, packed::kBlock}), cache);
  job.normed = packed::kBlock, job.eps = 1e-6f, job.pairs = 32, job.hadamard = true;
  job.gain = trial.random(Type::bf16, {job.width}).data(), job.bias = trial.random(Type::bf16, {job.width}).data();
  Call call{ctx, "write_rows"};
  const Paging paging = check_batch(call, {trial.integers({1, 1}, {0}), trial.integers({1}, {2})}, 2, cache);
  const RowsCall rows{{job}, {2, paging, nullptr, static_cast<const float*>(frequencies.data()), 1}};
  trial.compare("2 keys", {cache}, [&] { run_rows(call, rows); });

  constexpr std::int32_t kPrompt = 65;  // enough for the kernel of a prompt's queries
  const View turned = trial.unwritten(Type::bf16, {kPrompt, 5, packed::kBlock});
  job = query_job(trial.random(Type::bf16, turned.extents()), turned);
  job.pairs = 30;
  RowTokens prompt = rows.tokens;
  prompt.count = kPrompt;
  prompt.paging = check_batch(call, {trial.integers({1, 1}, {0}), trial.integers({1}, {kPrompt})}, kPrompt,
                              {nullptr, Type::f32, {1, kPrompt, 1}});
  trial.compare("65 queries", {turned}, [&] { run_rows(call, {{job}, prompt}); });
}

}  // namespace

FirstUse first_use(const MlaCall& call) {
  const Index heads = lesser<Index>(call.q.extent(1), 128);
  return {fmt::format("{} heads on a cache of {}", heads, name_of(call.cache.type())), [&, heads](Context& ctx) {
            try_mla(ctx, call, 2, heads, 40);                            // one workgroup takes all the keys
            try_mla(ctx, call, 2, heads, 300);                           // several do, and their results are merged
            try_mla(ctx, call, 1, heads, 40);                            // the narrow loop
            if (ctx.device().is_vulkan()) try_mla(ctx, call, 1, 3, 40);  // the shader without matrices
          }};
}

FirstUse first_use(const MultiHeadCall&) {
  return {"bf16 heads", [](Context& ctx) { try_heads(ctx, 1, 520), try_heads(ctx, 21, 50); }};
}

FirstUse first_use(const MergeCall&) { return {"bf16 parts", try_merge}; }
FirstUse first_use(const RowsCall&) { return {"keys and queries", try_rows}; }

}  // namespace ferry
