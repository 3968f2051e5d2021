// The stages of each kind of attention.
#include <bit>
#include <utility>

#include "ops/attention/tuned/arguments.hpp"
#include "ops/attention/tuned/head_job.hpp"
#include "ops/attention/tuned/short_rows.hpp"
#include "ops/indexer/tuned/levels.hpp"
#include "ops/indexer/tuned/score.hpp"
#include "ops/pooled/calls.hpp"
#include "ops/pooled/tuned/takes.hpp"
#include "ops/resident/plan.hpp"

namespace ferry::resident {
namespace {

constexpr Index kFewParts = 32;     // of MLA, which a product merges in one trip to memory
constexpr Index kFewestKeys = 128;  // that are worth a split of ordinary attention
constexpr int kMostHeadsInTurn = 3;

}  // namespace

void Plan::write_rows(const std::string& name, const RowJob& job, const RowTokens& tokens, Ports ports, Index room) {
  if (job.heads == 0) return;
  call_.require(tuned::is_short(job, tokens.count), "{} has rows of {} entries with {} pairs to turn", name, job.width,
                job.pairs);
  const Index all = tuned::short_waves(job), most = room * kWaves / tokens.count,
              waves = most > 0 ? lesser(all, most) : all;
  add(name, Kind::rows, Rows{job, tokens, int(waves), int(ceil_div(all, waves))},
      ceil_div(tokens.count * waves, kWaves), std::move(ports));
}

// The queries and the scores each have multipliers of their own, which can so get ready while they wait. If those are
// few, the next product goes on beside them.
void Plan::select(const std::string& prefix, const RowJob& job, const RowTokens& rows, const ConstView& from,
                  const ScoresCall& call, const View& selection, Carver& carver) {
  const Index tokens = selection.extent(0);
  const Paging& paging = call.paging;
  const View queries{job.to, call.q.type(), call.q.extents()};
  call_.require(call.scores.extent(0) == tokens, "the scores of {} tokens take too much room", tokens);
  call_.require(std::has_single_bit(unsigned(paging.page_size)) && paging.page_size >= 4,
                "pages have {} slots; expected a power of two from 4 up", paging.page_size);
  write_rows(prefix + "indexer queries", job, rows, {{{}, {queries}}, {}, {from}});
  const Index writers = stages_.back().items;
  stages_.back().first_worker = 0;
  auto scores = tuned::scoring::describe_scores(call);
  scores.shares = int(clamp_index(multipliers_ / tokens, 1, ceil_div(scores.columns, 32 * kWaves)));
  add(prefix + "index_scores", Kind::scores, scores, tokens * scores.shares,
      {{{call.q, call.weights, call.cache}, {call.scores}}});
  stages_.back().cache = kind_of(call.cache);
  const Index busy = writers + tokens * scores.shares;
  stages_.back().first_worker = int(busy <= multipliers_ ? writers : 0);
  if (busy <= multipliers_ / 4) lent_ = busy;

  const Carver before = carver;
  tuned::selection::for_each_level({call.scores, {}, selection}, kSegment, carver, [&](tuned::selection::Select level) {
    level.paging = paging, next_spare_ = 0;
    add(prefix + "top_k", Kind::select, level, tokens * level.segments,
        {{{call.scores}, {selection, carved(before, carver)}}});
    if (const Index items = stages_.back().items; items > spares() && items <= multipliers_ / 4)
      lent_ = greater(lent_, items);
  });
}

// Every layer's scratch lies in the same place.
void Plan::attend(const std::string& prefix, const Attention& a, const std::optional<Indexer>& indexer,
                  const Batch& batch, const View& selection, const View& out, const std::function<void()>& absorb) {
  Carver carver = carver_;
  const Paging paging = check_batch(call_, batch, a.q.extent(0), a.cache);
  const Indexer* selecting = indexer && selection ? &*indexer : nullptr;
  const IndexerScratch scratch{selecting, paging, carver};
  const RowsCall rows = input_rows(a, indexer, paging, scratch);
  write_rows(prefix + "latent", rows.jobs[0], rows.tokens, {{{}, {a.cache}}, {}, {a.keys}});
  if (indexer)
    write_rows(prefix + "indexer key", rows.jobs[2], rows.tokens,
               {{{}, {indexer->cache, scratch.visible}}, {}, {indexer->keys}});
  if (!out) return;
  if (selecting)
    select(prefix, rows.jobs[3], rows.tokens, indexer->q,
           {scratch.q, indexer->weights, indexer->cache, paging, indexer->scale, scratch.scores}, selection, carver);
  absorb();
  const View rotary = a.q.slice(2, out.extent(2), a.q_rotary.extent(2));
  const Index taken = selecting ? lesser(rows.tokens.count, spares()) : 0;  // by the top-k
  write_rows(prefix + "rope", rows.jobs[1], rows.tokens, {{{}, {rotary}}, rotary, {a.q_rotary}}, spares() - taken);
  stages_.back().first_worker = stages_.back().items <= spares() - taken ? int(multipliers_ + taken) : 0;

  const MlaCall mla{a.q, a.cache, selection ? check_slots(call_, selection, a.cache) : paging, a.scale, out, {}};
  if (const Parts parts = attend_narrowly(prefix + "mla", mla, selection, carver); parts.count > 1) unmerged_ = parts;
}

Plan::Parts Plan::attend_narrowly(const std::string& name, const MlaCall& mla, const ConstView& slots, Carver& carver) {
  const Carver before = carver;
  const Index blocks = mla.q.extent(0) * ceil_div(mla.q.extent(1), tuned::attention::kNarrowHeads),
              rank = mla.out.extent(2);
  const Index workers = lesser(multipliers_, blocks * greater(kFewParts, mla.paging.most_keys() / 128));
  const auto narrow = tuned::attention::describe_narrow(mla, workers, control_ ? control_->zeros : nullptr, carver);
  const ConstView parts = carved(before, carver);
  add(name, Kind::attend, narrow, blocks * narrow.workers,
      {{{mla.cache, mla.second, slots}, {narrow.workers == 1 ? mla.out : parts, mla.lse}},
       {},
       {mla.q.slice(2, 0, rank), mla.q.slice(2, rank, mla.q.extent(2) - rank)}});
  stages_.back().cache = kind_of(mla.cache);
  longest_walk_ = greater(longest_walk_, ceil_div(blocks, multipliers_) * mla.paging.most_keys() / narrow.workers);
  return {mla.out.data(), parts, narrow.parts.out, narrow.parts.lse, narrow.workers};
}

// Each job has workgroups of its own. The spare ones can find their sines during the product before, which repays a few
// heads in turn.
void Plan::write_rows(const std::string& prefix, const GroupedHeads& a, const RowsCall& rows) {
  const auto waves_of = [](const RowJob& job, int each) { return job.blocks() * int(ceil_div(job.heads, each)); };
  const auto items_of = [&](const RowJob& job, int each) {
    return ceil_div(rows.tokens.count * waves_of(job, each), kWaves);
  };
  int each = 1;
  while (each <= kMostHeadsInTurn && items_of(rows.jobs[0], each) + 2 * items_of(rows.jobs[1], each) > spares()) ++each;
  Index first = multipliers_;
  if (each > kMostHeadsInTurn) each = 1, first = 0;
  const std::pair<const char*, ConstView> results[] = {{"queries", a.turned}, {"keys", a.keys}, {"values", a.values}};
  for (int j = 0; j < std::ssize(results); ++j) {
    const RowJob& job = rows.jobs[j];
    if (job.heads == 0) continue;
    add(prefix + results[j].first, Kind::any_rows, Rows{job, rows.tokens, waves_of(job, each), each},
        items_of(job, each), {{{a.projected}, {results[j].second}}});
    stages_.back().first_worker = int(std::exchange(first, first + stages_.back().items) % workers_);
  }
}

void Plan::attend(const std::string& prefix, const GroupedHeads& a, const Batch& batch, const View& out) {
  const GroupedCalls calls{call_, a, batch, out};
  write_rows(prefix, a, calls.rows);
  if (!out) return;
  tuned::heads::Job p;
  if (const Decline reason = describe_job(calls.heads, p)) fail("resident: {}attention: {}", prefix, reason);
  const Index group = p.heads / p.key_heads, rows = Index{p.queries} * p.heads;
  p.run = int(lesser<Index>(group, kMostHeads)), p.parts = int(ceil_div(group, p.run));
  p.tokens = 1, p.bands = p.queries, p.section = p.sources;
  const Index unsplit = Index{p.sources} * p.parts * p.bands;
  p.splits = int(clamp_index(multipliers_ / unsplit, 1, ceil_div(p.window, kFewestKeys)));
  Carver carver = carver_;
  p.records = carver.take<tuned::heads::Record>(rows * p.splits);
  const ConstView records = carved(carver_, carver);
  add(prefix + "attention", Kind::heads, p, unsplit * p.splits, {{{a.turned, a.keys, a.values}, {records}}});
  add(prefix + "join", Kind::join, p, ceil_div(rows, kJoinedRows), {{{records}, {out}}, out});
}

void Plan::write_any_rows(const std::string& name, const RowsCall& call, const ConstView& from, const View& to) {
  const RowJob& job = call.jobs[0];
  add(name, Kind::any_rows, Rows{job, call.tokens, job.blocks(), 1}, ceil_div(call.tokens.count * job.blocks(), kWaves),
      {{{from}, {to}}});
}

void Plan::attend(const std::string& prefix, const PooledHeads& a, const Batch& batch, const View& out,
                  const std::function<void()>& find_queries) {
  Call checker{ctx_, "resident"};
  const pooled::Calls calls{checker, a, batch, out};
  const Index tokens = a.keys.extent(0);
  Carver carver = carver_;
  const auto add_job = [&](const std::string& name, Kind kind, const auto& job, Ports ports) {
    add(prefix + name, kind, job, ceil_div(Index{job.tokens} * job.waves, kWaves), std::move(ports));
  };
  // The steps of each key follow each other on one of the spare workgroups.
  const auto on_spare = [&](Index number) {
    Stage& stage = stages_.back();
    if (number + stage.items <= spares()) stage.first_worker = int(multipliers_ + number);
  };
  const auto pool = [&](const std::string& name, const Compressor& c, Index spare) {
    if (!c.cache) return;
    const View values = carver.take(Type::f32, {tokens, c.gain.size()});
    add_job("pool " + name, Kind::pool, calls.pool(c, values), {{{c.projected}, {c.recent, values}}}), on_spare(spare);
    write_any_rows(prefix + name, calls.pooled_keys(c, values), values, c.cache), on_spare(spare);
  };
  write_any_rows(prefix + "key", calls.window_keys(), a.keys, a.cache), on_spare(0);
  pool("indexer key", a.indexer.keys, 1), pool("pooled key", a.pooled, 2);
  if (!out) return void(carved(carver_, carver));

  pooled::Scratch s = calls.scratch(carver, 0, tokens, !calls.needs_no_copies());
  if (const Decline reason = tuned::objection_to_heads(calls.queries(s)))
    fail("resident: {}attention: {}", prefix, reason);
  s.lengths = {};
  pooled::List list = calls.list(s);
  const Index chosen = s.scores ? std::exchange(list.listed, 0) : 0;  // which top-k lists
  list.waves = int(ceil_div(list.stride - chosen, list.kRun));
  add_job("list", Kind::list, list, {{{}, {s.slots.slice(1, 0, list.stride - chosen)}}}), on_spare(s.scores ? 3 : 1);
  if (s.scores) {
    const RowsCall queries = calls.indexer_queries(s);
    select(prefix, queries.jobs[0], queries.tokens, a.indexer.q, calls.scores(s),
           s.slots.slice(1, list.windowed, chosen), carver);
  }
  find_queries();
  add_job("queries", Kind::turn, calls.queries(s), {{{}, {s.q}}, s.q, {a.q}});
  const Index writers = stages_.back().items;
  if (s.keys)
    add_job("gather", Kind::gather, calls.gather(s), {{{s.slots, a.cache, a.pooled.cache}, {s.keys, s.copies}}});
  const Parts parts = attend_narrowly(prefix + "mla", calls.mla(s), s.keys ? s.copies : s.slots, carver);
  if (writers + stages_.back().items <= multipliers_) stages_.back().first_worker = int(writers);
  pooled::Heads results = calls.results(s);
  results.from = parts.values, results.lse = parts.lse, results.parts = parts.count;
  results.waves *= packed::kRank / 4 / wave_width_;
  add_job("results", Kind::turn, results, {{{parts.all, s.lse}, {out}}, out});
}

}  // namespace ferry::resident
