// Ordinary attention for prompts on tile.hpp. Its twin is hopper/heads_wide.hip.
//
// Each wave has 16 rows. All share a tile of keys and values in shared memory, while the next is on its way.
// clang-format off
#ifndef __CUDACC__
#include "offload/arch/fresh_index.hpp"
#endif
#include "ops/attention/tuned/softmax.hpp"
// clang-format on

namespace ferry::tuned::heads {
namespace {

constexpr int kThreads = kWideRows / 16 * kWaveWidth, kKeys = 32, kKeyStrips = kKeys / kLines;
constexpr int kRowQuads = kMostWidth / 8, kRowStride = kMostWidth + kRowPadding / 2;
constexpr int kOwnRows = kKeys * kRowQuads / kThreads;

struct alignas(16) KeyTile {
  bf16 keys[kKeys][kRowStride], values[kKeys][kRowStride];
};
struct Shared {
  KeyTile tiles[2];
};

// A thread's Quads of a tile.
class Courier {
 public:
  FERRY_DEVICE void fetch(const Job& p, const Piece& piece, int first) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      slots_[i] = piece.slot(p, first + row(i));
      const Word slot = greater(slots_[i], 0);
      keys_[i] = load_quad(p.k.at(piece.batch, slot, piece.key_head) + 2 * lesser(column(), p.width - 8));
      values_[i] = load_quad(p.v.at(piece.batch, slot, piece.key_head) + 2 * lesser(column(), p.values - 8));
    }
  }

  FERRY_DEVICE void deliver(KeyTile& tile) const {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      Quad value = values_[i];
      value.word[0] |= slots_[i] < 0 ? kNanBits : 0;
      *reinterpret_cast<Quad*>(&tile.keys[row(i)][column()]) = keys_[i];
      *reinterpret_cast<Quad*>(&tile.values[row(i)][column()]) = value;
    }
  }

 private:
  static FERRY_DEVICE int row(int i) { return int(threadIdx.x / kRowQuads) + i * (kThreads / kRowQuads); }
  static FERRY_DEVICE int column() { return int(threadIdx.x % kRowQuads * 8); }

  Quad keys_[kOwnRows], values_[kOwnRows];
  int slots_[kOwnRows];
};

class Rows {
 public:
  FERRY_DEVICE Rows(const Job& p, const Piece& piece) : top_(16 * wave_index()) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      const Piece::Row row = piece.row(p, top_ + s * kLines + line());
      softmax_.start(s, sink_of(p, piece, row));
      const auto* query = reinterpret_cast<const Word*>(p.q.at(piece.batch, row.query, row.head));
#pragma unroll
      for (int i = 0; i < 4 * kSteps; ++i) {
        const int column = i / 4 * kStripColumns + strip_column(i % 4);
        queries_[i / 4].strip[s].word[i % 4] = query[lesser(column, p.width - 2) / 2] & (column < p.width ? ~0U : 0);
      }
    }
  }

  FERRY_DEVICE void attend(const Job& p, const Piece& piece, const KeyTile& tile, int first) {
    if (top_ >= piece.rows) return;
    Sums scores[kKeyStrips] = {};
#pragma unroll
    for (int d = 0; d < kSteps; ++d) {
      if (kStripColumns * d >= p.width) break;
      multiply_add_each<kKeyStrips>(scores, queries_[d], [&](int t) {
        return load_strip(&tile.keys[t * kLines][kStripColumns * d], kRowStride);
      });
    }
    if (piece.hides(first, kKeys)) hide_keys(reread(p), piece, top_, first, scores);
    if (softmax_.weigh(scores, p.scale)) {
#pragma unroll
      for (int i = 0; i < kSums * kValueStrips; ++i)
        sums_[i / kSums].value[i % kSums] *= softmax_.shrink[sum_strip(i % kSums)];
    }
#pragma unroll
    for (int key = 0; key < kKeys; key += kStripColumns) add(p, scores + key / kLines, tile.values[key]);
  }

  FERRY_DEVICE void finish(const Job& p, const Piece& piece) const {
    finish_rows(p, piece, top_, softmax_, sums_, [&](int strip, const Piece::Row& row, Pair whole, bool wanted) {
#pragma unroll
      for (int i = 0; i < kSums / 2 * kValueStrips; ++i) {
        const Neighbours pair = transposed_pair(sums_ + i / kPairs * 4, i % kPairs);
        const int column = i / kPairs * 4 * kLines + pair.column;
        whole.first = pair.first, whole.second = pair.second;
        if (pair.strip == strip && wanted && column < p.values) whole.write(p, piece, row, column);
      }
    });
  }

 private:
  static constexpr int kValueStrips = kMostWidth / kLines, kSteps = kMostWidth / kStripColumns;

  FERRY_DEVICE void add(const Job& p, const Sums* weights, const bf16* values) {
    Fragment high, low;
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      const Terms terms = Terms::of(weights, s);
      high.strip[s] = terms.high, low.strip[s] = terms.low;
    }
#pragma unroll
    for (int c = 0; c < kValueStrips; c += 4) {
      if (c * kLines >= p.values) break;
      Quad columns[4];
      load_transposed(values + c * kLines, kRowStride, columns);
      multiply_add(sums_ + c, high, columns), multiply_add(sums_ + c, low, columns);
    }
  }

  int top_;
  Fragment queries_[kSteps];
  Sums sums_[kValueStrips] = {};
  Softmax<> softmax_;
};

__global__ __launch_bounds__(kThreads, 1) void attend_many(Job p) {
  auto& shared = dynamic_shared<Shared>();
  begin_kernel();
  for (Item item{p, blockIdx.x}; item.has_more(); barrier()) {
    const Piece piece = item.next<kKeys>(reread(p));
    Rows rows{reread(p), piece};
    Courier courier;
    const Job& own = reread(p);  // or what follows from it is held through all the loops
    if (piece.begin < piece.end) courier.fetch(own, piece, piece.begin);
#pragma unroll 1
    for (int first = piece.begin, turn = 0; first < piece.end; first += kKeys, turn ^= 1) {
      courier.deliver(shared.tiles[turn]);
      courier.fetch(own, piece, first + kKeys);
      barrier();
      rows.attend(own, piece, shared.tiles[turn], first);
    }
    rows.finish(reread(p), piece);
  }
}

}  // namespace

void launch_wide(Pass& pass, const Job& p) {
  pass.launch("multi_head_attention", attend_many, {p.items, kThreads, sizeof(Shared)}, p);
}

}  // namespace ferry::tuned::heads
