#include <ferry/pooled.hpp>

#include "ops/pooled/calls.hpp"

namespace ferry {
namespace pooled {
namespace {

constexpr Index kMostRunBytes = 128 << 20;

class Attender {
 public:
  Attender(Context& ctx, const PooledHeads& a, const Calls& calls) : ctx_(ctx), a_(a), calls_(calls) {}

  void write_caches(Carver& carver) {
    const Index tokens = a_.keys.extent(0);
    counts_ = carver.take(Type::i32, {tokens});
    write_rows(calls_.window_keys());
    for (const Compressor* compressor : {&a_.pooled, &a_.indexer.keys}) {
      if (!compressor->cache) continue;
      const View values = carver.take(Type::f32, {tokens, compressor->gain.size()});
      run("pool_keys", {calls_.pool(*compressor, values, counts_)});
      write_rows(calls_.pooled_keys(*compressor, values));
    }
  }

  // Tokens take turns, in runs of one length.
  void attend(Carver& carver) const {
    const Index tokens = a_.keys.extent(0);
    const bool gathers = !reads_in_place();
    Carver one;
    calls_.scratch(one, 0, 1, gathers);
    const Index length = ceil_div(tokens, ceil_div(tokens, greater<Index>(kMostRunBytes / one.bytes(), 1)));
    const Carver start = carver;
    calls_.scratch(carver, 0, length, gathers);
    for (Index first = 0; first < tokens; first += length) {
      Carver own = start;
      attend(calls_.scratch(own, first, lesser(length, tokens - first), gathers));
    }
  }

 private:
  void run(const char* name, const PooledCall& job) const { Call{ctx_, name}.run(job, pooled_omp); }
  void write_rows(const RowsCall& rows) const {
    Call call{ctx_, "write_rows"};
    run_rows(call, rows);
  }

  bool reads_in_place() const {
    bool taken = false;
    const auto ask = [&] {
      Carver none;
      Call call{ctx_, "mla_sparse"};
      call.allow_portable();
      taken = call.run_tuned(calls_.mla(calls_.scratch(none, 0, 1, false)));
    };
    if (calls_.needs_no_copies()) ctx_.workspace_for(ask);
    return taken;
  }

  void attend(const Scratch& s) const {
    run("turn_heads", {calls_.queries(s)});
    if (s.scores) {
      write_rows(calls_.indexer_queries(s));
      Call{ctx_, "index_scores"}.run(calls_.scores(s), index_scores_omp);
      Call{ctx_, "top_k"}.run(TopKCall{s.scores, counts_.slice(0, s.first, s.tokens), s.chosen}, top_k_omp);
    }
    run("list_keys", {calls_.list(s)});
    Call mla{ctx_, "mla_sparse"};
    if (s.keys) {
      run("gather_keys", {calls_.gather(s)});
      mla.run(calls_.mla(s), mla_omp);
    } else {
      mla.require(mla.run_tuned(calls_.mla(s)), "the tuned kernel took one token, but not {}", s.tokens);
    }
    run("turn_heads", {calls_.results(s)});
  }

  Context& ctx_;
  const PooledHeads& a_;
  const Calls& calls_;
  View counts_;
};

}  // namespace
}  // namespace pooled

void attend_pooled(Context& ctx, const PooledHeads& attention, const Batch& batch, View out) {
  Call call{ctx, "attend_pooled"};
  const pooled::Calls calls{call, attention, batch, out};
  if (attention.keys.extent(0) == 0) return;
  call.compose([&](Carver& carver) {
    pooled::Attender attender{ctx, attention, calls};
    attender.write_caches(carver);
    if (out && out.size() > 0) attender.attend(carver);
  });
}

}  // namespace ferry
