// The body of MLA for a few tokens, where latency sets the pace. An item is 16 heads of one token and a share of its
// keys, so that even one token fills the GPU, and no schedule is needed.
//
// Six waves each score half of a tile's keys over a third of the width. Then all eight take the whole softmax, and each
// sums an eighth of the values.
#pragma once

#include "ops/attention/tuned/running.hpp"

namespace ferry::tuned::attention {

static_assert(kNarrowKeys == kKeys);
constexpr int kThirds = 3;

struct NarrowShared {
  KeyTile tile;
  Sums scores[kThirds][kKeyStrips][kWaveWidth];
};

/// Queries and results pass through the tile, so that global memory is read and written in whole lines. Rows past the
/// last hold anything, and give no result.
class PlainQueries {
 public:
  FERRY_DEVICE PlainQueries(const Attend& p, Word token, int first_row, int rows) {
    const bf16* q = p.q + (Index{token} * p.heads + first_row) * kWidth;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) quads_[i] = load_quad(q + 8 * lesser(number(i), rows * kRowQuads - 1));
  }
  template <class Place>
  FERRY_DEVICE void store(KeyTile& tile, const Place&) const {
#pragma unroll
    for (int i = 0; i < kQuads; ++i)
      reinterpret_cast<Quad*>(tile.keys[number(i) / kRowQuads])[number(i) % kRowQuads] = quads_[i];
  }

 private:
  static constexpr int kRowQuads = kWidth / 8, kQuads = (kNarrowHeads * kRowQuads - 1) / kThreads + 1;
  static FERRY_DEVICE int number(int i) { return i * kThreads + int(threadIdx.x); }

  Quad quads_[kQuads];
};

template <class Format>
class Narrow {
 public:
  /// `Queries{p, token, first row, rows}` may start to fetch them, and its `store` puts them in a tile.
  template <class Queries = PlainQueries, class Place>
  static FERRY_DEVICE void run(const Attend& p, Word item, const Place& place) {
    const int first_row = int(item % Word(p.row_blocks)) * kNarrowHeads, rows = lesser(p.heads - first_row, 16);
    const Word rest = item / Word(p.row_blocks), worker = rest % Word(p.workers), token = rest / Word(p.workers);
    place.ready();
    const Keys keys = p.paging.keys(token);
    const int count = uniform(int(keys.count)), share = int(Word(count - 1 + p.workers * kKeys) / (p.workers * kKeys));
    const int begin = int(worker) * share * kKeys, end = lesser(begin + share * kKeys, count);
    LaneWalk walk{p, {.entries = keys.entries, .begin = begin, .end = end}, own_key()};
    const int later = begin + kKeys + int(threadIdx.x);
    const int entry = later < end ? keys.entry(later) : -1;
    Queries queries{p, token, first_row, rows};
    Held held{walk};
    prefetch_key(p, keys.slot(later, entry));
    Narrow body;
    queries.store(dynamic_shared<NarrowShared>().tile, place);
    body.take_queries();
#pragma unroll 1
    for (int first = begin; first < end; first += kKeys) {
      body.add_tile(p.scale, held, walk);
      if (const int next = later + (first - begin) + kThreads; (first - begin) % kThreads == 0 && next < end)
        prefetch_key(p, keys.slot(next));
    }
    const Attend& out = place.again(p);
    const Index row = (Index{worker} * out.tokens + token) * out.heads + first_row;
    body.write({out.parts.out + row * kRank, out.parts.lse ? out.parts.lse + row : nullptr}, rows);
  }

 private:
  struct Held {
    FERRY_DEVICE explicit Held(LaneWalk& walk) {
      const int slot = walk.next();
      present = slot >= 0;
      rows.load(walk, slot);
    }
    Format rows;
    bool present;
  };

  static constexpr int kSteps = kWidth / kThirds / kStripColumns, kOwnStrips = kKeyStrips / 2;
  static FERRY_DEVICE int third() { return wave_index() / 2; }
  static FERRY_DEVICE int column() { return lesser(third(), kThirds - 1) * (kWidth / kThirds); }

  // Only one tile is held ahead, which hides the cache's latency but not that of memory.
  static FERRY_DEVICE void prefetch_key(const Attend& p, int slot) {
    constexpr int kBytes = std::is_same_v<Format, Fp8Rows> ? packed::kLatentBytes : 2 * kWidth;
    if (slot < 0) return;
#pragma unroll
    for (int byte = 0; byte < kBytes + 127; byte += 128)
      prefetch(p.caches.row<kBytes>(slot) + lesser<Word>(byte, p.caches.row_bytes - 1));
  }

  FERRY_DEVICE void take_queries() {
    auto& rows = dynamic_shared<NarrowShared>().tile.keys;
    barrier();
#pragma unroll
    for (int i = 0; i < kStrips * kSteps; ++i)
      queries_[i / kStrips].strip[i % kStrips] =
          load_strip(rows[i % kStrips * kLines] + column() + i / kStrips * kStripColumns, kRowStride);
    barrier();
  }

  FERRY_DEVICE void write(const Results& results, int rows) const {
    constexpr int kQuads = kRank / kWaves / 8;
    auto& staged = dynamic_shared<NarrowShared>().tile.keys;
    running_.write({staged[0], results.lse}, 0, rows, wave_index(), kRowStride);
    wave_barrier();
    const int column = 8 * (wave_index() * kQuads + lane() % kQuads);
#pragma unroll
    for (int i = 0; i < kNarrowHeads; i += kWaveWidth / kQuads)
      if (const int row = i + lane() / kQuads; row < rows)
        *reinterpret_cast<Quad*>(results.out + row * kRank + column) = load_quad(staged[row] + column);
  }

  FERRY_DEVICE void score(float scale, NarrowShared& shared) const {
#pragma unroll
    for (int j = 0; j < kOwnStrips; ++j) {
      const int strip = wave_index() % 2 * kOwnStrips + j;
      const bf16* key = shared.tile.keys[strip * kLines] + column();
      Sums sums[2] = {};  // whose products overlap
#pragma unroll
      for (int d = 0; d < kSteps; ++d)
        multiply_add(sums[d % 2], queries_[d], load_strip(key + kStripColumns * d, kRowStride));
#pragma unroll
      for (int r = 0; r < kSums; ++r)
        sums[0].value[r] =
            (sums[0].value[r] + sums[1].value[r]) * scale + shared.tile.bias[strip * kLines + sum_column(r)];
      shared.scores[third()][strip][lane()] = sums[0];
    }
  }

  FERRY_DEVICE void add_tile(float scale, Held& held, LaneWalk& walk) {
    auto& shared = dynamic_shared<NarrowShared>();
    held.rows.store(shared.tile);
    shared.tile.mark(held.present);
    barrier();
    held = Held{walk};
    if (third() < kThirds) score(scale, shared);
    barrier();
    Sums scores[kKeyStrips];
#pragma unroll
    for (int j = 0; j < kKeyStrips; ++j) {
      const Sums a = shared.scores[0][j][lane()], b = shared.scores[1][j][lane()], c = shared.scores[2][j][lane()];
#pragma unroll
      for (int r = 0; r < kSums; ++r) scores[j].value[r] = a.value[r] + b.value[r] + c.value[r];
    }
    running_.weigh(scores);
    running_.add(scores, shared.tile.keys[0] + wave_index() * (kRank / kWaves));
    barrier();
  }

  Fragment queries_[kSteps];
  Running<kRank / kWaves> running_;
};

}  // namespace ferry::tuned::attention
