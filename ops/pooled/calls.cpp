#include "ops/pooled/calls.hpp"

#include <bit>

#include "offload/alignment.hpp"

namespace ferry::pooled {
namespace {

template <class T>
T* data_of(const ConstView& view) {
  return static_cast<T*>(const_cast<void*>(view.data()));
}

}  // namespace

Calls::Calls(Call& call, const PooledHeads& a, const Batch& batch, const View& out)
    : a_(a), out_(out), wave_width_(call.launch().wave_width) {
  call.rows("keys", a.keys, {Type::f32, Type::bf16}, {kAny, kAny});
  tokens_ = a.keys.extent(0), width_ = a.keys.extent(1);
  call.require(width_ >= 2 && width_ <= 1 << 16, "keys have {} entries; expected 2 to 65536", width_);
  call.rows("gain", a.gain, {a.keys.type()}, {width_});
  call.positive("eps", a.eps), call.positive("scale", a.scale);
  call.rows("frequencies", a.rotation.frequencies, {Type::f32}, {kAny});
  call.require(a.rotation.pairing == Pairing::interleaved, "the rotation must have interleaved pairs");
  call.require(2 * a.rotation.frequencies.size() <= width_, "there are {} frequencies for {} entries",
               a.rotation.frequencies.size(), width_);
  call.require(a.window >= 1, "window is {}; expected 1 or more", a.window);
  check_keys(call, "cache", a.cache, {kAny, kAny});
  paging_ = recent_ = check_batch(call, batch, tokens_, a.cache);
  if (a.window_table) {
    call.rows("window_table", a.window_table, {Type::i32}, batch.page_table.extents());
    recent_.table = data_of<const std::int32_t>(a.window_table), recent_.stride = a.window_table.stride(0);
  }
  windowed_ = lesser(a.window, recent_.most_keys());

  if (a.pooled.cache) {
    call.dense("pooled.position_bias", a.pooled.position_bias, {Type::f32}, {kAny, kAny});
    ratio_ = a.pooled.position_bias.extent(0);
    call.require(ratio_ >= 1 && ratio_ <= 4096, "pooled.position_bias has {} rows; expected 1 to 4096", ratio_);
    call.require(kind_of(a.pooled.cache) == kind_of(a.cache), "one of cache and pooled.cache is packed, but not both");
    check_keys(call, "pooled.cache", a.pooled.cache, {kAny, ceil_div(recent_.page_size, ratio_)});
    call.rows("pooled.gain", a.pooled.gain, {Type::f32}, {width_});
    check_compressor(call, "pooled", a.pooled);
    paging_.pages = std::int32_t(a.pooled.cache.extent(0)), border_ = paging_.pages * a.pooled.cache.extent(1);
    listed_ = most_pooled_ = paging_.most_keys() / ratio_;
  }
  call.require(Index{paging_.pages} * paging_.page_size <= INT32_MAX &&
                   border_ + Index{recent_.pages} * recent_.page_size <= INT32_MAX,
               "the caches have room for 2^31 or more tokens or keys");
  if (a.indexer.keys.cache) check_indexer(call), listed_ = lesser(listed_, a.indexer.kept);
  call.require(windowed_ + listed_ < 1 << 24, "a token could take {} keys; expected under 2^24", windowed_ + listed_);
  if (!out) return;
  call.rows("q", a.q, {a.keys.type()}, {tokens_, kAny, width_});
  call.require(a.q.extent(1) <= 1 << 16, "there are {} heads; expected up to 65536", a.q.extent(1));
  call.rows("sinks", a.sinks, {Type::f32}, {a.q.extent(1)});
  call.output_dense("out", out, {a.q.type()}, a.q.extents());
}

void Calls::check_keys(Call& call, const char* name, const View& cache, const Shape& shape) const {
  constexpr Index kBytes = packed::kPooledValues + packed::kPooledScales;
  if (!cache || cache.type() != Type::e4m3) {
    call.dense(name, cache, {a_.keys.type(), Type::e4m3}, {shape[0], shape[1], width_});
  } else {
    call.rows(name, cache, {Type::e4m3}, {shape[0], shape[1], kBytes});
    call.require(width_ == packed::kRank, "{} is packed for a width of {}, not {}", name, packed::kRank, width_);
    call.require((cache.extent(1) == 1 || cache.stride(1) == kBytes) &&
                     (std::uintptr_t(cache.data()) | (cache.extent(0) > 1 ? cache.stride(0) : 0)) % 16 == 0,
                 "{} is packed: its pages must have no gaps, and start on 16-byte boundaries", name);
  }
  call.require(cache.extent(1) > 0 && greater<Index>(cache.extent(0), 1) * cache.extent(1) <= INT32_MAX,
               "{} has shape {}; expected pages with rows, and fewer than 2^31 slots", name, describe(cache.extents()));
  call.writes(name);
}

// Its gain and its cache have been checked.
void Calls::check_compressor(Call& call, const std::string& name, const Compressor& c) const {
  const Index gates = c.position_bias.extent(1), width = c.gain.size();
  call.require(gates == width || gates == 2 * width, "{}.position_bias has {} columns; expected {} or {}", name, gates,
               width, 2 * width);
  call.rows(name + ".projected", c.projected, {Type::f32}, {tokens_, 2 * gates});
  call.output_dense(name + ".recent", c.recent, {Type::f32}, {recent_.pages, recent_.page_size, 2 * gates});
}

void Calls::check_indexer(Call& call) const {
  const PooledIndexer& x = a_.indexer;
  call.require(ratio_ > 0, "there is an indexer, but no pooled.cache");
  call.require(std::has_single_bit(std::uint64_t(ratio_)) && recent_.page_size % ratio_ == 0,
               "the ratio is {}; with an indexer, expected a power of two that divides the page size, {}", ratio_,
               recent_.page_size);
  call.require(x.kept >= 1, "indexer.kept is {}; expected 1 or more", x.kept);
  call.rows("indexer.keys.gain", x.keys.gain, {Type::f32}, {kAny});
  const Index width = x.keys.gain.size();
  call.require(width >= greater<Index>(2 * a_.rotation.frequencies.size(), 1) && width <= 1 << 16,
               "the indexer's keys have {} entries; expected those that are turned, and up to 65536", width);
  call.require(!x.hadamard || width == packed::kBlock, "a Hadamard rotation needs keys of 128 entries, not {}", width);
  check_cache(call, "indexer.keys.cache", x.keys.cache, {a_.keys.type()}, width, Packing::keys);
  call.require(x.keys.cache.extent(0) == paging_.pages && x.keys.cache.extent(1) == a_.pooled.cache.extent(1),
               "indexer.keys.cache has shape {}; expected the pages of pooled.cache", describe(x.keys.cache.extents()));
  call.writes("indexer.keys.cache");
  call.dense("indexer.keys.position_bias", x.keys.position_bias, {Type::f32}, {ratio_, kAny});
  check_compressor(call, "indexer.keys", x.keys);
  if (!x.q || !out_) return;
  call.rows("indexer.q", x.q, {a_.keys.type()}, {tokens_, kAny, width});
  call.dense("indexer.weights", x.weights, {Type::f32}, {tokens_, x.q.extent(1)});
  call.positive("indexer.scale", x.scale);
}

RowsCall Calls::rows(RowJob job, const ConstView& gain, Paging paging, Index first, Index tokens) const {
  const Rope& rope = a_.rotation;
  job.pairs = int(rope.frequencies.size()), job.first_turned = job.width - 2 * job.pairs, job.pairing = rope.pairing;
  if (gain) job.normed = job.width, job.gain = gain.data(), job.eps = a_.eps;
  return {{job}, {tokens, from(paging, first), nullptr, data_of<const float>(rope.frequencies), rope.magnitude}};
}

RowsCall Calls::window_keys() const { return rows(cache_job(a_.keys, a_.cache), a_.gain, recent_, 0, tokens_); }

Pool Calls::pool(const Compressor& c, const View& values, const View& counts) const {
  return {.tokens = int(tokens_),
          .waves = int(ceil_div(c.gain.size(), wave_width_ > 1 ? wave_width_ : 1 << 16)),
          .recent = recent_,
          .projected = data_of<const float>(c.projected),
          .position_bias = data_of<const float>(c.position_bias),
          .held = data_of<float>(c.recent),
          .values = data_of<float>(values),
          .counts = data_of<std::int32_t>(counts),
          .stride = c.projected.stride(0),
          .ratio = int(ratio_),
          .width = int(c.gain.size()),
          .gates = int(c.position_bias.extent(1))};
}

RowsCall Calls::pooled_keys(const Compressor& c, const View& values) const {
  RowsCall call = rows(cache_job(values, c.cache), c.gain, paging_, 0, tokens_);
  call.tokens.ratio = std::int32_t(ratio_), call.jobs[0].hadamard = &c == &a_.indexer.keys && a_.indexer.hadamard;
  return call;
}

bool Calls::needs_no_copies() const {
  return a_.cache.type() == Type::bf16 && width_ == packed::kRank && rows_aligned(a_.cache, a_.pooled.cache);
}

// Heads of MLA's rank are padded to its width, and so get its kernels.
Scratch Calls::scratch(Carver& carver, Index first, Index tokens, bool gathers) const {
  const Index heads = a_.q.extent(1), padded = width_ == packed::kRank ? packed::kWidth : width_;
  const Index keys = windowed_ + listed_;
  Scratch s{first,
            tokens,
            carver.take(a_.q.type(), {tokens, heads, padded}),
            carver.take(Type::f32, {tokens, heads}),
            carver.take(Type::i32, {tokens, keys}),
            carver.take(Type::i32, {tokens})};
  if (const ConstView& q = a_.indexer.q; q && listed_ < most_pooled_) {
    s.indexer_q = carver.take(q.type(), {tokens, q.extent(1), q.extent(2)});
    s.scores = carver.take(Type::f32, {tokens, round_up(most_pooled_, 4)});
    s.chosen = carver.take(Type::i32, {tokens, listed_});
  }
  if (gathers)
    s.keys = carver.take(a_.q.type(), {tokens * keys, 1, padded}), s.copies = carver.take(Type::i32, {tokens, keys});
  return s;
}

Heads Calls::queries(const Scratch& s) const {
  return {.tokens = int(s.tokens),
          .waves = int(a_.q.extent(1)),
          .paging = from(recent_, s.first),
          .from = a_.q.slice(0, s.first, s.tokens).data(),
          .to = s.q.data(),
          .frequencies = data_of<const float>(a_.rotation.frequencies),
          .from_token = a_.q.stride(0),
          .from_head = a_.q.stride(1),
          .heads = int(a_.q.extent(1)),
          .width = int(width_),
          .padded = int(s.q.extent(2)),
          .rotary = int(2 * a_.rotation.frequencies.size()),
          .parts = 1,
          .eps = a_.eps,
          .magnitude = a_.rotation.magnitude,
          .type = a_.q.type()};
}

Heads Calls::results(const Scratch& s) const {
  Heads job = queries(s);
  job.from = job.to = out_.slice(0, s.first, s.tokens).data();
  job.from_token = job.heads * width_, job.from_head = width_, job.padded = job.width;
  job.lse = data_of<const float>(s.lse), job.sinks = data_of<const float>(a_.sinks);
  return job;
}

RowsCall Calls::indexer_queries(const Scratch& s) const {
  RowsCall call =
      rows(query_job(a_.indexer.q.slice(0, s.first, s.tokens), s.indexer_q), {}, recent_, s.first, s.tokens);
  call.jobs[0].hadamard = a_.indexer.hadamard;
  return call;
}

ScoresCall Calls::scores(const Scratch& s) const {
  const PooledIndexer& x = a_.indexer;
  Paging groups = from(paging_, s.first);
  groups.page_size /= std::int32_t(ratio_), groups.pooling = std::uint8_t(std::countr_zero(std::uint64_t(ratio_)));
  return {s.indexer_q, x.weights.slice(0, s.first, s.tokens), x.keys.cache, groups, x.scale, s.scores, x.kept};
}

List Calls::list(const Scratch& s) const {
  return {.tokens = int(s.tokens),
          .waves = int(greater<Index>(ceil_div(s.slots.extent(1), List::kRun), 1)),
          .paging = from(paging_, s.first),
          .recent = from(recent_, s.first),
          .chosen = data_of<const std::int32_t>(s.chosen),
          .slots = data_of<std::int32_t>(s.slots),
          .lengths = data_of<std::int32_t>(s.lengths),
          .ratio = int(ratio_),
          .windowed = int(windowed_),
          .listed = int(listed_),
          .stride = int(s.slots.extent(1)),
          .border = int(border_)};
}

Gather Calls::gather(const Scratch& s) const {
  const auto cache = [](const View& view) {
    return view ? Gather::Cache{data_of<const std::byte>(view), view.stride(0), std::int32_t(view.extent(1))}
                : Gather::Cache{};
  };
  const Index size = size_of(s.keys.type());
  return {.tokens = int(s.tokens),
          .waves = int(s.slots.extent(1)),
          .pooled = cache(a_.pooled.cache),
          .window = cache(a_.cache),
          .slots = data_of<const std::int32_t>(s.slots),
          .copies = data_of<std::int32_t>(s.copies),
          .keys = data_of<std::byte>(s.keys),
          .border = int(border_),
          .row_bytes = int(width_ * size),
          .padded_bytes = int(s.keys.extent(2) * size),
          .type = s.keys.type(),
          .is_packed = kind_of(a_.cache) != CacheKind::wide,
          .in_quads = width_ * size % 16 == 0 && rows_aligned(a_.cache, a_.pooled.cache)};
}

MlaCall Calls::mla(const Scratch& s) const {
  const Paging lists{
      .table = data_of<const std::int32_t>(s.keys ? s.copies : s.slots),
      .lengths = data_of<const std::int32_t>(s.lengths),
      .width = s.slots.extent(1),
      .stride = s.slots.extent(1),
      .pages = std::int32_t(s.keys ? s.keys.extent(0) : border_ + a_.cache.extent(0) * a_.cache.extent(1)),
      .page_size = 1,
      .listed = true};
  const View out = out_.slice(0, s.first, s.tokens);
  if (s.keys) return {s.q, s.keys, lists, a_.scale, out, s.lse};
  return {s.q, a_.pooled.cache ? a_.pooled.cache : a_.cache.slice(0, 0, 0), lists, a_.scale, out, s.lse, a_.cache};
}

}  // namespace ferry::pooled
