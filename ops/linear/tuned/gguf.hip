// GGUF's blocks times a few tokens. An item is one token and a run of rows. Those that run together have the same rows,
// so the tokens share the weights in the cache.
#include "offload/alignment.hpp"
#include "ops/linear/tuned/product.hpp"
#include "ops/linear/tuned/spans.hpp"

namespace ferry::tuned {
namespace spans {
namespace {

constexpr int kThreads = kMostSpans;
constexpr Index kMostTokens = 8;  // for each matrix. Past that the matrix units are faster
// NVIDIA's loads must be aligned, so there the slots pass through shared memory.
constexpr int kStages = kTarget.scalar_loads ? 0 : 3;

struct Spans : Product {
  Cuts cuts;
  int part_rows;
  int grid_at, x_at, ring_at;  // in shared memory, after the sums
};

template <class T>
FERRY_DEVICE T* shared_at(int byte) {
  return reinterpret_cast<T*>(&dynamic_shared<std::byte>() + byte);
}

// An item's slots: by piece, by band, and if gated by matrix.
class Slots {
 public:
  FERRY_DEVICE Slots(const Spans& p, int group, int first_row, int rows)
      : first_(p.first.values + group * p.first.matrix_stride + Index{first_row} * p.cuts.row_bytes),
        second_(p.second.values + group * p.second.matrix_stride + Index{first_row} * p.cuts.row_bytes),
        rows_(rows) {
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) fetch(p, stage);
  }

  struct Place {
    FERRY_DEVICE void advance(const Spans& p, int rows) {
      second = p.gated && !second;
      if (!second) top += p.cuts.band_rows;
      if (top >= rows) top = 0, ++piece;
    }
    int piece = 0, top = 0, second = 0;
  };

  FERRY_DEVICE const std::byte* take(const Spans& p, const Place& place) {
    if constexpr (kStages == 0) {
      return source(p, place);
    } else {
      wait_copies<kStages - 2>();
      barrier();
      fetch(p, (stage_ + kStages - 1) % kStages);
      const std::byte* slot = stage_of(p, stage_) + std::uintptr_t(source(p, place)) % 16;
      return stage_ = (stage_ + 1) % kStages, slot;
    }
  }

 private:
  FERRY_DEVICE const std::byte* source(const Spans& p, const Place& place) const {
    return (place.second ? second_ : first_) + (place.top * p.cuts.row_bytes + p.cuts.start(place.piece));
  }
  static FERRY_DEVICE std::byte* stage_of(const Spans& p, int stage) {
    return shared_at<std::byte>(p.ring_at + stage * p.cuts.slot_bytes());
  }

  FERRY_DEVICE void fetch(const Spans& p, int stage) {
    if (ahead_.piece < p.cuts.pieces) {
      const std::byte* from = source(p, ahead_);
      const Word before = Word(std::uintptr_t(from)) % 16;
      const Word end = before + p.cuts.bytes(ahead_.piece, lesser(p.cuts.band_rows, rows_ - ahead_.top));
#pragma unroll 1
      for (Word byte = 16 * threadIdx.x; byte < end; byte += 16 * kThreads)
        copy_async(stage_of(p, stage) + (byte - 16 * lane()), from - before + byte, true);
      ahead_.advance(p, rows_);
    }
    commit_copies();
  }

  const std::byte *first_, *second_;
  int rows_, stage_ = 0;
  Place ahead_;
};

FERRY_DEVICE void add_rows(const Spans& p, int group, int token, int first_row, int rows) {
  const Cuts& c = p.cuts;
  Slots slots{p, group, first_row, rows};
  const std::byte* x = p.x + group * p.x_batch_stride + Word(token) / Word(p.fan_out) * p.x_stride;
#pragma unroll 1
  for (Slots::Place place; place.piece < c.pieces;) {
    const int piece = place.piece, quads = 8 * lesser(c.across, c.spans - piece * c.across);
#pragma unroll 2
    for (int quad = int(threadIdx.x); quad < quads; quad += kThreads)
      shared_at<Quad>(p.x_at)[place_of(quad / 8) + quad % 8 * 8] = load_quad(x + 16 * (8 * piece * c.across + quad));
    barrier();
    Walker<false> walker{c, piece, shared_at<Quad>(p.x_at), 0, shared_at<float>(0), p.gated, piece == 0};
#pragma unroll 1
    for (; place.piece == piece; place.advance(p, rows))
      walker.add_band(slots.take(p, place), place.top, lesser(c.band_rows, rows - place.top), place.second,
                      shared_at<Word>(p.grid_at));
    walker.keep();
    barrier();
  }
}

__global__ __launch_bounds__(kThreads, 2) void multiply_blocks(Spans p) {
  const Word part = blockIdx.x / Word(p.tiles.most);
  const int first_row = int(part) * p.part_rows, rows = lesser(p.part_rows, int(p.first.rows) - first_row);
  copy_grid(p.cuts.type, shared_at<Word>(p.grid_at), kThreads);
  begin_kernel();
  const Tile<1> tile = p.tiles.find<1>(blockIdx.x - part * p.tiles.most, 0);
  const int group = uniform(tile.group), token = uniform(tile.tokens[0]);
  const bool live = Word(group) < Word(p.first.count);
  if (live) add_rows(p, group, token, first_row, rows);
  const Spans& end = reread(p);
#pragma unroll 1
  for (int row = int(threadIdx.x); row < rows; row += kThreads) {
    const int groups = live ? end.cuts.groups : 0;
    const float* sums = shared_at<float>(0) + (row << end.gated) * groups;
    const float first = total_of(sums, groups);
    write_activation(end.out_type, end.out, group * end.out_batch_stride + token * end.out_stride + first_row + row,
                     end.gated ? swiglu(first, total_of(sums + groups, groups), end.limit) : first);
  }
}

}  // namespace
}  // namespace spans

Decline objection_to_spans(Pass& pass, const ConstView& x, const Matrix& matrix, Index each) {
  if (x.type() != Type::bf16 || !rows_aligned(x)) return "x must be bf16, in rows that start on 16-byte boundaries";
  if (!is_gguf(matrix.type)) return "all of the matrices must be GGUF, or none";
  if (each > spans::kMostTokens && !pass.insists) return "the portable kernel is faster for so many tokens";
  return spans::Cuts::objection(matrix);
}

void multiply_spans(Pass& pass, const Product& product) {
  using namespace spans;
  Spans p{product};
  const Index rows = p.first.rows, wanted = pass.compute_units * (kStages > 0 ? 2 : 4);
  const Index parts = greater<Index>(wanted / p.tiles.most, 1);
  p.part_rows = int(lesser(greater<Index>(ceil_div(rows, parts), 4), Cuts::most_rows(p.first, p.gated)));
  p.cuts = Cuts::of(p.first, kThreads, p.part_rows, kStages > 0 ? 16 << 10 : 1 << 30);
  p.grid_at = int(round_up(4 * p.cuts.groups * p.part_rows << p.gated, 16));
  p.x_at = p.grid_at + 4 * kGridWords, p.ring_at = p.x_at + int(round_up(p.cuts.across, 8)) * 2 * kColumns;
  pass.launch("multiply_blocks", multiply_blocks,
              {p.tiles.most * ceil_div(rows, p.part_rows), kThreads, p.ring_at + kStages * p.cuts.slot_bytes()}, p);
}

}  // namespace ferry::tuned
