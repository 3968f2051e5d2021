#include "ops/attention/pooled.hpp"

#include <ferry/norm.hpp>

#include "offload/call.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {
namespace pooled {
namespace {

constexpr Index kMostRunBytes = 128 << 20;

View take(Carver& carver, Type type, const Shape& shape) {
  return {carver.take<std::byte>(View{nullptr, type, shape}.bytes()), type, shape};
}

class Attender {
 public:
  Attender(Context& ctx, Call& call, const PooledHeads& a, const Batch& batch, const Batch& recent)
      : ctx_(ctx),
        a_(a),
        tokens_(a.keys.extent(0)),
        recent_(check_batch(call, recent, tokens_, a.cache)),
        paging_(recent_) {
    if (a.pooled.ratio == 0) return;
    paging_ = check_batch(call, batch, tokens_, a.pooled.cache), paging_.page_size = recent_.page_size;
    most_entries_ = paging_.most_keys() / a.pooled.ratio;
    listed_ = a.indexer.kept > 0 ? lesser(most_entries_, a.indexer.kept) : most_entries_;
  }

  void run(Carver& carver, const View& out) {
    counts_ = take(carver, Type::i32, {tokens_}), lengths_ = take(carver, Type::i32, {paging_.sequences});
    const Entries entries{
        take(carver, Type::f32,
             {tokens_, greater(a_.keys.extent(1), a_.indexer.keys.ratio > 0 ? a_.indexer.keys.width() : 0)}),
        take(carver, Type::i32, {tokens_}), take(carver, Type::i32, {tokens_}), counts_, lengths_};
    write_rows(normed(turned(cache_job(a_.keys, a_.cache)), a_.key_gain), recent_, tokens_);
    for (const Compressor* compressor : {&a_.pooled, &a_.indexer.keys})
      if (compressor->ratio > 0) compress(*compressor, entries);
    if (!out) return;

    Carver one{nullptr};
    scratch_for(one, 1);
    const Index run = clamp_index(kMostRunBytes / one.bytes(), 1, greater<Index>(tokens_, 1));
    const Carver start = carver;
    scratch_for(carver, run);
    for (Index first = 0; first < tokens_; first += run) {
      Carver own = start;
      const Index count = lesser(run, tokens_ - first);
      attend(first, scratch_for(own, count), out.slice(0, first, count));
    }
  }

 private:
  struct Scratch {
    View q, parts, lse, window, slots, indexer_q, scores;
  };

  Scratch scratch_for(Carver& carver, Index tokens) const {
    const Index heads = a_.q.extent(1), width = a_.q.extent(2), parts = 1 + (listed_ > 0);
    Scratch s{take(carver, a_.q.type(), {tokens, heads, width}),
              take(carver, a_.q.type(), {parts, tokens, heads, width}), take(carver, Type::f32, {parts, tokens, heads}),
              take(carver, Type::i32, {tokens, lesser(a_.window, recent_.most_keys())}),
              take(carver, Type::i32, {tokens, listed_})};
    if (const ConstView& q = a_.indexer.q; q && listed_ < most_entries_) {
      s.indexer_q = take(carver, q.type(), {tokens, q.extent(1), q.extent(2)});
      s.scores = take(carver, Type::f32, {tokens, round_up(most_entries_, 4)}).slice(1, 0, most_entries_);
    }
    return s;
  }

  Index rotary() const { return 2 * a_.rotation.frequencies.size(); }
  RowJob turned(RowJob job) const {
    job.first_turned = job.width - int(rotary()), job.pairs = int(rotary() / 2), job.pairing = a_.rotation.pairing;
    return job;
  }
  RowJob normed(RowJob job, const ConstView& gain) const {
    job.normed = job.width, job.gain = gain.data(), job.eps = a_.eps;
    return job;
  }
  void write_rows(const RowJob& job, const Paging& paging, Index tokens) const {
    Call call{ctx_, "write_rows"};
    const auto* frequencies = static_cast<const float*>(a_.rotation.frequencies.data());
    run_rows(call, {{job}, {tokens, paging, nullptr, frequencies, a_.rotation.magnitude}});
  }

  void compress(const Compressor& c, Entries entries) const {
    write_rows(cache_job(c.projected, c.recent), recent_, tokens_);
    const View values = entries.values = {entries.values.data(), Type::f32, {tokens_, c.width()}};
    Call{ctx_, "pool"}.run_portable([&](const Launch& launch) {
      pool_omp(alone_if_short(launch, 32 * values.size()), c, paging_, recent_, entries);
    });
    rms_norm(ctx_, values, c.gain, a_.eps, values);
    const View ends = values.reshape({tokens_, 1, c.width()}).slice(2, c.width() - rotary(), rotary());
    rope(ctx_, ends, entries.positions, a_.rotation, ends);
    write_cache(ctx_, values, entries.slots, c.cache);
  }

  // A token may score entries that are not yet its own, but top-k leaves them out.
  void select(Index first, const Scratch& s, const Paging& recent) const {
    const PooledIndexer& x = a_.indexer;
    const auto part = [&](const ConstView& view) { return view.slice(0, first, s.q.extent(0)); };
    write_rows(turned(query_job(part(x.q), s.indexer_q)), recent, s.q.extent(0));
    Paging entries = paging_;
    entries.page_size = std::int32_t(x.keys.cache.extent(1)), entries.first_token = recent.first_token;
    entries.lengths = static_cast<const std::int32_t*>(lengths_.data());
    Call scoring{ctx_, "index_scores"}, selecting{ctx_, "top_k"};
    scoring.run(ScoresCall{s.indexer_q, part(x.weights), x.keys.cache, entries, x.scale, s.scores, x.kept},
                index_scores_omp);
    selecting.run(TopKCall{s.scores, part(counts_), s.slots}, top_k_omp);
  }

  void attend(Index first, const Scratch& s, const View& out) const {
    const Index tokens = out.extent(0);
    Paging paging = paging_, recent = recent_;
    paging.first_token = recent.first_token = std::int32_t(first);
    write_rows(normed(turned(query_job(a_.q.slice(0, first, tokens), s.q)), a_.ones), recent, tokens);
    if (s.scores) select(first, s, recent);
    Call{ctx_, "list_keys"}.run_portable([&](const Launch& launch) {
      list_keys_omp(alone_if_short(launch, 8 * (s.window.size() + s.slots.size())), a_.pooled.ratio, paging, recent,
                    bool{s.scores}, s.window, s.slots);
    });
    for (Index part = 0; part < s.parts.extent(0); ++part) {
      Call call{ctx_, "mla_sparse"};
      const View& cache = part == 0 ? a_.cache : a_.pooled.cache;
      Paging lists = check_slots(call, part == 0 ? s.window : s.slots, cache);
      if (part == 1) lists.lengths = static_cast<const std::int32_t*>(counts_.slice(0, first, tokens).data());
      call.allow_portable();
      call.run(MlaCall{s.q, cache, lists, a_.scale, s.parts[part], s.lse[part]}, mla_omp);
    }
    Call{ctx_, "finish_heads"}.run_portable([&](const Launch& launch) {
      finish_omp(alone_if_short(launch, 8 * out.size()), {s.parts, s.lse, out}, a_.sinks, a_.rotation, recent);
    });
  }

  Context& ctx_;
  const PooledHeads& a_;
  Index tokens_, most_entries_ = 0, listed_ = 0;  // the last two of a token: that it could see, and that it takes
  Paging recent_, paging_;                        // both count tokens
  View counts_, lengths_;
};

}  // namespace
}  // namespace pooled

void attend_pooled(Context& ctx, const PooledHeads& attention, const Batch& batch, const Batch& recent,
                   const View& out) {
  Call call{ctx, "attend_pooled"};
  pooled::Attender attender{ctx, call, attention, batch, recent};
  call.compose([&](Carver& carver) { attender.run(carver, out); });
}

}  // namespace ferry
