#include "ops/attention/attend.hpp"

#include <cmath>

#include "offload/call.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {
namespace {

constexpr Index kMostScoreBytes = 128 << 20;
// From this many tokens on, skipping the ends of short selections repays the look at their lengths.
constexpr Index kPrefillTokens = 256;

void check_attention(Call& call, const Attention& a, const View& out, const View& lse) {
  check_mla(call, a.q, a.cache, a.scale, out, lse);
  const Index tokens = a.q.extent(0), width = a.q.extent(2), rank = out.extent(2);
  call.rows("q_rotary", a.q_rotary, {a.q.type()}, {tokens, a.q.extent(1), width - rank});
  call.rows("keys", a.keys, {a.q.type()}, {tokens, width});
  call.rows("gain", a.gain, {a.q.type()}, {rank});
  call.require((width - rank) % 2 == 0, "{} entries follow the rank; expected pairs", width - rank);
  call.rows("frequencies", a.rotation.frequencies, {Type::f32}, {(width - rank) / 2});
  call.require(std::isfinite(a.rotation.magnitude), "magnitude is {}; expected a finite number", a.rotation.magnitude);
  call.positive("eps", a.eps);
  call.writes("q");
  call.writes("cache");
}

void check_indexer(Call& call, const Attention& a, const Indexer& x, bool selects) {
  const Index tokens = a.q.extent(0);
  call.rows("the indexer's keys", x.keys, {a.q.type()}, {tokens, kAny});
  const Index width = x.keys.extent(1);
  call.require(width >= greater<Index>(a.q_rotary.extent(2), 1), "the indexer has width {}, too few for RoPE", width);
  call.require(!x.hadamard || width == packed::kBlock, "hadamard needs an indexer of width 128, not {}", width);
  call.rows("the indexer's gain", x.gain, {a.q.type()}, {width});
  call.rows("the indexer's bias", x.bias, {a.q.type()}, {width});
  call.positive("the indexer's eps", x.eps);
  check_cache(call, "the indexer's cache", x.cache, {a.q.type()}, width, Packing::keys);
  call.require(x.cache.extent(0) == a.cache.extent(0) && x.cache.extent(1) == a.cache.extent(1),
               "the caches have shapes {} and {}; expected the same pages", describe(a.cache.extents()),
               describe(x.cache.extents()));
  call.writes("the indexer's cache");
  if (!selects) return;
  call.writes("selection");
  call.rows("the indexer's q", x.q, {a.q.type()}, {tokens, kAny, width});
  call.dense("the indexer's weights", x.weights, {Type::f32}, {tokens, x.q.extent(1)});
}

RowJob turned(RowJob job, const Attention& a, Index first, Pairing pairing, bool hadamard = false) {
  job.first_turned = int(first), job.pairs = int(a.rotation.frequencies.extent(0));
  job.pairing = pairing, job.hadamard = hadamard;
  return job;
}

RowJob normed(RowJob job, const ConstView& gain, const ConstView& bias, float eps) {
  job.normed = int(gain.extent(0)), job.gain = gain.data(), job.bias = bias.data(), job.eps = eps;
  return job;
}

void select_keys(Context& ctx, const Indexer& x, Paging paging, const IndexerScratch& scratch, const View& selection) {
  const Index tokens = selection.extent(0), run = scratch.scores.extent(0);
  for (Index first = 0; first < tokens; first += run) {
    const auto part = [&](const auto& view) { return view.slice(0, first, lesser(run, tokens - first)); };
    const View scores = scratch.scores.slice(0, 0, lesser(run, tokens - first));
    paging.first_token = std::int32_t(first);
    Call scoring{ctx, "index_scores"}, selecting{ctx, "top_k"};
    scoring.run(ScoresCall{part(scratch.q), part(x.weights), x.cache, paging, x.scale, scores, selection.extent(1)},
                index_scores_omp);
    selecting.run(TopKCall{scores, part(scratch.visible), part(selection), paging}, top_k_omp);
  }
}

}  // namespace

IndexerScratch::IndexerScratch(const Indexer* selecting, const Paging& paging, Carver& carver) {
  if (!selecting) return;
  const ConstView& from = selecting->q;
  const Index tokens = from.extent(0), columns = paging.most_keys(), stride = round_up(columns, 4);
  const Index room = greater<Index>(kMostScoreBytes / 4 / greater<Index>(stride, 1), 1);
  const Index run = lesser(tokens, room > 4 ? room / 4 * 4 : room);
  q = {carver.take<std::byte>(from.size() * size_of(from.type())), from.type(), from.extents()};
  visible = {carver.take<std::int32_t>(tokens), {tokens}};
  scores = {carver.take<float>(run * stride), Type::f32, {run, columns}, {stride, 1}};
}

RowsCall input_rows(const Attention& a, const std::optional<Indexer>& x, const Paging& paging,
                    const IndexerScratch& scratch) {
  const Index rank = a.gain.extent(0);
  RowsCall rows{.tokens = {.count = a.q.extent(0),
                           .paging = paging,
                           .visible = static_cast<std::int32_t*>(scratch.visible.data()),
                           .frequencies = static_cast<const float*>(a.rotation.frequencies.data()),
                           .magnitude = a.rotation.magnitude}};
  rows.jobs[0] = turned(normed(cache_job(a.keys, a.cache), a.gain, {}, a.eps), a, rank, a.rotation.pairing);
  rows.jobs[1] = turned(query_job(a.q_rotary, a.q.slice(2, rank, a.q_rotary.extent(2))), a, 0, a.rotation.pairing);
  if (x)
    rows.jobs[2] =
        turned(normed(cache_job(x->keys, x->cache), x->gain, x->bias, x->eps), a, 0, x->pairing, x->hadamard);
  if (scratch.q) rows.jobs[3] = turned(query_job(x->q, scratch.q), a, 0, x->pairing, x->hadamard);
  return rows;
}

void write_keys(Context& ctx, const Attention& attention, const std::optional<Indexer>& indexer, const Batch& batch) {
  Call call{ctx, "write_rows"};
  const Paging paging = check_batch(call, batch, attention.q.extent(0), attention.cache);
  Carver none{nullptr};
  RowsCall rows = input_rows(attention, indexer, paging, {nullptr, paging, none});
  rows.jobs[1] = {};
  run_rows(call, rows);
}

void attend(Context& ctx, const Attention& attention, const std::optional<Indexer>& indexer, const Batch& batch,
            View selection, View out, View lse) {
  Call call{ctx, "attend"};
  check_attention(call, attention, out, lse);
  const Paging paging = check_batch(call, batch, attention.q.extent(0), attention.cache);
  if (selection) call.dense("selection", selection, {Type::i32}, {attention.q.extent(0), kAny});
  if (indexer) check_indexer(call, attention, *indexer, bool{selection});
  Paging attended = selection ? check_slots(call, selection, attention.cache) : paging;

  const Indexer* selecting = indexer && selection ? &*indexer : nullptr;
  call.compose([&](Carver& carver) {
    const IndexerScratch scratch{selecting, paging, carver};
    Call writing{ctx, "write_rows"};
    run_rows(writing, input_rows(attention, indexer, paging, scratch));
    if (selecting) select_keys(ctx, *selecting, paging, scratch, selection);
    if (selecting && selection.extent(0) >= kPrefillTokens)
      attended.lengths = static_cast<const std::int32_t*>(scratch.visible.data());
    Call attending{ctx, selection ? "mla_sparse" : "mla_dense"};
    attending.run(MlaCall{attention.q, attention.cache, attended, attention.scale, out, lse}, mla_omp);
  });
}

}  // namespace ferry
