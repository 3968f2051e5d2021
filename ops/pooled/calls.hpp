// What `attend_pooled` is made of, for itself and for the resident step.
#pragma once

#include <ferry/pooled.hpp>

#include "offload/call.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/indexer/kernels.hpp"
#include "ops/pooled/jobs.hpp"

namespace ferry::pooled {

/// The arrays between the steps, for a run of tokens.
struct Scratch {
  Index first, tokens;
  View q, lse, slots, lengths;
  View indexer_q, scores, chosen;  // if the indexer chooses
  View keys, copies;               // if keys are gathered
};

class Calls {
 public:
  /// Checks the arguments.
  Calls(Call& call, const PooledHeads& attention, const Batch& batch, const View& out);

  RowsCall window_keys() const;
  /// `values` is [tokens, the compressor's width] f32.
  Pool pool(const Compressor& compressor, const View& values, const View& counts = {}) const;
  RowsCall pooled_keys(const Compressor& compressor, const View& values) const;

  /// Whether tuned MLA could read the keys where they lie.
  bool needs_no_copies() const;
  Scratch scratch(Carver& carver, Index first, Index tokens, bool gathers) const;
  Heads queries(const Scratch& s) const;
  RowsCall indexer_queries(const Scratch& s) const;
  ScoresCall scores(const Scratch& s) const;
  List list(const Scratch& s) const;
  Gather gather(const Scratch& s) const;
  MlaCall mla(const Scratch& s) const;
  Heads results(const Scratch& s) const;

 private:
  void check_keys(Call& call, const char* name, const View& cache, const Shape& shape) const;
  void check_compressor(Call& call, const std::string& name, const Compressor& compressor) const;
  void check_indexer(Call& call) const;
  RowsCall rows(RowJob job, const ConstView& gain, Paging paging, Index first, Index tokens) const;
  static Paging from(Paging paging, Index first) { return paging.first_token = std::int32_t(first), paging; }

  const PooledHeads& a_;
  View out_;
  int wave_width_;
  Index tokens_, width_, ratio_ = 0, border_ = 0;
  Index windowed_, most_pooled_ = 0,
                   listed_ = 0;  // of a token's keys: the last two that it could see, and that it takes
  Paging recent_, paging_;       // both count tokens
};

}  // namespace ferry::pooled
