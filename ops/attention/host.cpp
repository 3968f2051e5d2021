// Attention on the host, ordinary and latent. A thread takes a tile of the queries and heads that share one head of
// keys, and widens a block of those keys at a time on its stack.
//
// In a tile of many rows, a lane is a row. The keys and values are then the broadcast operands of both products, so
// they need no transposing. A few rows take dot products.
#include "ops/attention/host.hpp"

#include <algorithm>
#include <utility>

#include "ops/host/keys.hpp"
#include "ops/host/stack.hpp"

namespace ferry {
namespace {

using host::Part;

constexpr Index kMostRows = 64, kMostKeys = 96, kFewKeys = 32;

template <class Real>
class Tiles {
 public:
  Tiles(const host::RealLoops<Real>& loops, const HostAttention& call, Index room)
      : loops_(loops),
        c_(call),
        queries_(call.q.extent(1)),
        key_heads_(call.k.extent(2)),
        group_(call.q.extent(2) / key_heads_),
        width_(call.q.extent(3)),
        values_(call.out.extent(3)),
        key_pitch_(round_up(width_, loops.lanes)),
        value_pitch_(round_up(values_, loops.lanes)) {
    while (rows_ > 16 && !fits()) rows_ /= 2, keys_ /= 2;
    heads_ = lesser(group_, rows_), parts_ = ceil_div(group_, heads_);
    tokens_ = c_.paging.listed ? 1 : clamp_index(queries_ / greater(c_.paging.sequences, 1), 1, rows_ / heads_);
    bands_ = ceil_div(queries_, tokens_);
    // A page of memory then holds several heads, which one thread reads in short splits while it is still at hand.
    const bool interleaved = bands_ == 1 && key_heads_ > 1 && c_.k.stride(2) * size_of(c_.k.type()) < 512;
    together = interleaved ? parts_ * key_heads_ : 1;
    const Index record_bytes = all_rows() * (values_ + 2) * Index(sizeof(Real));
    splits = clamp_index(lesser(lesser(interleaved ? 64 : 64 / tiles(), c_.most_keys() / 256),
                                lesser<Index>(room, 8 << 20) / record_bytes),
                         1, 64);
    if (c_.q.extent(0) * splits < 8) together = 1;
  }

  bool fits() const { return layout().end * Index(sizeof(Real)) <= host::block_bytes(); }
  Index tiles() const { return c_.q.extent(0) * key_heads_ * parts_ * bands_; }
  Index all_rows() const { return c_.out.size() / values_; }
  /// For each row and split: its sums, its largest score and its mass.
  Index record_size() const { return splits > 1 ? all_rows() * splits * (values_ + 2) : 0; }

  // The last queries see the most keys, and go first.
  void run(Index item, Real* records) const {
    const auto digit = [&](Index base) { return std::exchange(item, item / base) % base; };
    const Index band = bands_ - 1 - digit(bands_), part = digit(parts_), key_head = digit(key_heads_),
                split = digit(splits);
    Tile tile{item,     band * tokens_, 0, key_head * group_ + part * heads_, lesser(heads_, group_ - part * heads_),
              key_head, split};
    for (const Index end = lesser(tile.query + tokens_, queries_); tile.query < end; tile.query += tile.tokens) {
      tile.span = c_.paging.table ? c_.paging.span(tile.query) : Span{0, 0, end};
      tile.tokens = clamp_index(tile.span.end - tile.query, 1, end - tile.query);
      if (attend(tile, records)) continue;
      for (Tile one = tile; one.query < tile.query + tile.tokens; ++one.query) one.tokens = 1, attend(one, records);
    }
  }

  void join(Index row, Real* records) const {
    Real *first = records + row * splits * (values_ + 2), largest = -kHuge, mass = 0;
    for (Index s = 0; s < splits; ++s) largest = greater(largest, first[s * (values_ + 2) + values_]);
    for (Index s = 0; s < splits; ++s) {
      const Real* record = first + s * (values_ + 2);
      const Real weight = std::exp(record[values_] - (largest == -kHuge ? 0 : largest));
      mass += weight * record[values_ + 1];
      for (Index j = 0; j < values_; ++j) first[j] = (s > 0 ? first[j] : 0) + weight * record[j];
    }
    write(row, first, largest, mass);
  }

  Index splits = 1, together;  // The second counts items.

 private:
  static constexpr Real kHuge = Real(kInfinity);

  struct Tile {
    Index batch, query, tokens, head, heads, key_head, split;
    Span span = {};
  };
  struct Range {
    Index begin, end;
  };
  // Of the keys that are there. Those past `count` serve only to be prefetched.
  struct KeyBlock {
    Index count, numbers[kMostKeys], slots[kMostKeys];
    const std::byte *keys[kMostKeys], *values[kMostKeys];
  };

  // Where each array starts on the stack.
  struct Layout {
    Index sums, scores, keys, values, end;
  };
  Layout layout() const {
    const Index sums = rows_ * key_pitch_, scores = sums + (rows_ + 16) * (value_pitch_ + 16);
    const Index keys = scores + rows_ * round_up(keys_, 16), values = keys + keys_ * key_pitch_;
    return {sums, scores, keys, values, values + (c_.v ? keys_ * value_pitch_ : 0)};
  }

  Range seen(const Tile& t, Index token) const {
    const Index query = t.query + token, keys = c_.k.extent(1);
    const Index end = c_.paging.table ? c_.paging.keys(query, t.span).count
                      : c_.causal     ? greater<Index>(query + 1 + keys - queries_, 0)
                                      : keys;
    return {greater<Index>(end - c_.window, 0), end};
  }

  void list(const Tile& t, Range range, KeyBlock& block) const {
    const Keys paged = c_.paging.table ? c_.paging.keys(t.query, t.span) : Keys{};
    const auto head = [&](const ConstView& all) {
      return Part::of(all).after(t.batch * all.stride(0)).at(t.key_head).data;
    };
    const std::byte *keys = head(c_.k), *values = c_.v ? head(c_.v) : keys;
    const Index size = size_of(c_.k.type()), key_step = c_.k.stride(1) * size, value_step = c_.v.stride(1) * size;
    Index count = 0;
    for (Index key = range.begin; key < range.end;) {  // a run of slots at a time
      const Index page = paged.listed ? 1 : paged.page_size;
      const Index end = c_.paging.table ? lesser(key - key % page + page, range.end) : range.end;
      for (Index slot = c_.paging.table ? paged.slot(key) : key; slot >= 0 && key < end; ++slot, ++key) {
        block.numbers[count] = key, block.slots[count] = slot;
        block.keys[count] = keys + slot * key_step, block.values[count++] = values + slot * value_step;
      }
      key = end;
    }
    block.count = count;
    std::fill(block.keys + count, block.keys + keys_, keys),
        std::fill(block.values + count, block.values + keys_, values);
  }

  void widen_keys(const KeyBlock& block, const KeyBlock& next, Real* to) const {
    if constexpr (sizeof(Real) == 4) {
      if (c_.kind != CacheKind::wide) {
        const PackedKeys format{c_.k.data(), c_.kind, width_, c_.paging.page_size, Type::f32};
        return host::unpack_keys(format, block.slots, block.count, width_, to, key_pitch_);
      }
    }
    loops_.gather(c_.k.type(), block.keys, next.keys, block.count, width_, to, key_pitch_);
  }

  // A hidden key has the weight 0, which does not keep its NaN or infinity out of a product. So this is false if there
  // is a NaN, and several tokens. A token alone reads only what it sees.
  bool attend(const Tile& t, Real* records) const {
    alignas(64) Real stack[host::kStackBytes / sizeof(Real)], largest[kMostRows], mass[kMostRows];
    const Layout at = layout();
    Real *q = stack, *sums = stack + at.sums, *scores = stack + at.scores, *keys = stack + at.keys;
    Real* values = c_.v ? stack + at.values : keys;
    const Index rows = t.tokens * t.heads, value_pitch = c_.v ? value_pitch_ : key_pitch_;
    const bool many = rows >= loops_.lanes;
    const Index step = many ? keys_ : lesser(keys_, kFewKeys), pitch = round_up(many ? rows : step, loops_.lanes);
    const auto row_of = [&](Index r) {
      return (t.batch * queries_ + t.query + r / t.heads) * c_.q.extent(2) + t.head + r % t.heads;
    };

    for (Index r = 0; r < rows; ++r) {
      const Part from = Part::of(c_.q)
                            .after(t.batch * c_.q.stride(0) + (t.query + r / t.heads) * c_.q.stride(1))
                            .at(t.head + r % t.heads);
      Real* to = (many ? keys : q) + r * key_pitch_;
      std::fill(to + width_, to + key_pitch_, 0);
      loops_.finish(from, 1, width_, {.out = Part::of(to, 0), .alpha = c_.scale});
    }
    if (many) loops_.pack(Part::of(keys, 1, key_pitch_), width_, rows, {q, pitch, loops_.panel}, 0);
    const bool sinks = c_.sinks && t.split == 0;
    for (Index r = 0; r < kMostRows; ++r)
      largest[r] = sinks && r < rows ? c_.sinks[t.head + r % t.heads] : -kHuge, mass[r] = sinks;
    std::fill_n(
        sums, many ? round_up(values_, host::kStripRows) * pitch : round_up(rows, host::kStripRows) * value_pitch_, 0);

    const Range earliest = seen(t, 0), latest = seen(t, t.tokens - 1);
    const Index share = round_up(ceil_div(latest.end - earliest.begin, splits), step);
    const Index begin = earliest.begin + t.split * share, end = lesser(begin + share, latest.end);
    KeyBlock blocks[2];
    list(t, {begin, lesser(begin + step, end)}, blocks[0]);
    for (Index first = begin, turn = 0; first < end; first += step, turn ^= 1) {
      const KeyBlock& block = blocks[turn];
      const Index count = block.count;
      list(t, {first + step, lesser(first + 2 * step, end)}, blocks[turn ^ 1]);
      widen_keys(block, blocks[turn ^ 1], keys);
      if (many) {
        loops_.multiply(Part::of(keys, key_pitch_), {q, pitch, loops_.panel}, count, rows, width_, scores, pitch,
                        false);
      } else {
        loops_.dots(Part::of(q, key_pitch_), Part::of(keys, key_pitch_), rows, count, width_, scores, pitch, false);
      }
      if (first < latest.begin || lesser(first + step, end) > earliest.end)
        hide(t, block, scores, many ? 1 : pitch, many ? pitch : 1);
      if (c_.v) loops_.gather(c_.v.type(), block.values, blocks[turn ^ 1].values, count, values_, values, value_pitch);
      if (many) {
        loops_.weigh_columns(Part::of(scores, pitch), rows, count, {largest, mass}, Part::of(sums, pitch), values_);
        loops_.multiply(Part::of(values, 1, value_pitch), {scores, pitch, loops_.panel}, values_, rows, count, sums,
                        pitch, true);
      } else {
        loops_.weigh_rows(Part::of(scores, pitch), rows, count, {largest, mass}, Part::of(sums, value_pitch_), values_);
        loops_.multiply(Part::of(scores, pitch), {values, value_pitch, loops_.panel}, rows, values_, count, sums,
                        value_pitch_, true);
      }
    }

    if (many)
      loops_.pack(Part::of(sums, 1, pitch), rows, values_, {values, value_pitch_, loops_.panel}, 0), sums = values;
    Real check[kMostRows];
    loops_.reduce(Reduction::max, Part::of(sums, value_pitch_), rows, values_, check);
    if (t.tokens > 1 && std::any_of(check, check + rows, [](Real v) { return std::isnan(v); })) return false;
    for (Index r = 0; r < rows; ++r) {
      if (splits == 1) {
        write(row_of(r), sums + r * value_pitch_, largest[r], mass[r]);
      } else {
        Real* rest =
            std::copy_n(sums + r * value_pitch_, values_, records + (row_of(r) * splits + t.split) * (values_ + 2));
        rest[0] = largest[r], rest[1] = mass[r];
      }
    }
    return true;
  }

  void hide(const Tile& t, const KeyBlock& block, Real* scores, Index row_step, Index key_step) const {
    for (Index token = 0; token < t.tokens; ++token) {
      const Range range = seen(t, token);
      const auto hide_key = [&](Index s) {
        for (Index r = token * t.heads; r < (token + 1) * t.heads; ++r) scores[r * row_step + s * key_step] = -kHuge;
      };
      for (Index s = 0; s < block.count && block.numbers[s] < range.begin; ++s) hide_key(s);
      for (Index s = block.count - 1; s >= 0 && block.numbers[s] >= range.end; --s) hide_key(s);
    }
  }

  void write(Index row, const Real* sums, Real largest, Real mass) const {
    const Index heads = c_.q.extent(2), token = row / heads;
    const Part out = Part::of(c_.out)
                         .after(token / queries_ * c_.out.stride(0) + token % queries_ * c_.out.stride(1))
                         .at(row % heads);
    loops_.finish(Part::of(sums, 0), 1, values_, {.out = out, .alpha = mass == 0 ? 0 : c_.out_scale / mass});
    if (c_.lse) c_.lse[row] = float(mass == 0 ? -kHuge : largest + std::log(mass));
  }

  const host::RealLoops<Real>& loops_;
  const HostAttention& c_;
  Index queries_, key_heads_, group_, width_, values_, key_pitch_, value_pitch_;
  Index rows_ = kMostRows, keys_ = kMostKeys, heads_, parts_, tokens_, bands_;
};

}  // namespace

bool attend_on_host(const Launch& launch, const HostAttention& call, Pass& pass) {
  if (!launch.has_host_loops() || call.out.size() == 0) return false;
  bool fits = false;
  host::with_loops(launch, call.q.type(), [&]<class Real>(const host::RealLoops<Real>& loops) {
    const Tiles<Real> tiles{loops, call, pass.room - pass.carver.bytes()};
    if (fits = tiles.fits(); !fits) return;
    Real* records = pass.carver.take<Real>(tiles.record_size(), 1);
    if (!pass.launches) return;
    const Index items = tiles.tiles() * tiles.splits, joined = tiles.splits > 1 ? tiles.all_rows() : 0;
#pragma omp parallel num_threads(threads_for(launch, items, double(call.q.size()) * double(call.most_keys()) / 4))
    {
#pragma omp for schedule(dynamic, tiles.together)
      for (Index item = 0; item < items; ++item) tiles.run(item, records);
#pragma omp for schedule(static) nowait
      for (Index row = 0; row < joined; ++row) tiles.join(row, records);
    }
  });
  return fits;
}

}  // namespace ferry
