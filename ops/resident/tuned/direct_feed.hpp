// Weights that each wave loads for itself, a slot ahead. Its twin is hopper/ring_feed.hpp.
#pragma once

#include "offload/arch/flags.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

class DirectFeed {
 public:
  static constexpr bool kRunsAhead = false;
  static constexpr int kHelpingThreads = 0, kCopiers = 0;
  struct Shared {};

  FERRY_DEVICE explicit DirectFeed(Shared&) {}
  static FERRY_DEVICE void initialise(Shared&) {}
  static FERRY_DEVICE void meet_all() { barrier(); }

  /// In lane i, the matrix of term i. A bad id reads the last.
  static FERRY_DEVICE Word matrices_of(const Product& p, const Item& item) {
    return p.ids ? lesser<Word>(p.ids[item.own_id(p)], p.matrices - 1) : item.batch;
  }

  class SpanReader {
   public:
    FERRY_DEVICE SpanReader(DirectFeed&, const Product& p, const Item& item) : matrices_(matrices_of(p, item)) {}
    FERRY_DEVICE const std::byte* take(const Product& p, const Item& item, int term, int piece, int band) const {
      return item.source(unchanging(p), shuffle(matrices_, term), piece, band);
    }
    static FERRY_DEVICE void give_back(float) {}

   private:
    Word matrices_;
  };

  /// The slots of one chunk.
  template <int kWidthShift>
  class Reader {
   public:
    FERRY_DEVICE Reader(DirectFeed&, const Product& p, const Item& item, const Chunk& chunk, const Seat& seat)
        : matrices_(matrices_of(p, item)), seat_(seat) {
      advance(seat.team, item, chunk);
      load(p, item, chunk);
    }

    static FERRY_DEVICE int row(int strip) { return strip * kLines + line(); }
    static FERRY_DEVICE void open(const Product&, const Item&, int) {}

    FERRY_DEVICE void take(const Product& p, const Item& item, const Chunk& chunk, Slice (&parts)[2]) {
      parts[0] = next_[0], parts[1] = next_[1];
      advance(kTeams, item, chunk);
      load(p, item, chunk);
    }
    static FERRY_DEVICE void give_back(const Sums&) {}
    static FERRY_DEVICE void close(int) {}

   private:
    // After the last slot it loads one again, since LLVM would wait at once for a load under a condition.
    FERRY_DEVICE void advance(int steps, const Item& item, const Chunk& chunk) {
#pragma unroll
      for (int i = 0; i < kTeams; ++i) {
        if (i >= steps) continue;
        if (slot_ + 1 < chunk.slots) {
          ++slot_;
        } else if (band_ + 1 < item.bands) {
          ++band_, slot_ = 0;
        }
      }
    }

    // Past an edge it reads the last row or slice, which is not used.
    FERRY_DEVICE void load(const Product& p, const Item& item, const Chunk& chunk) {
      const int along = chunk.first + slot_, term = p.by_pieces.into(along);
      const Word matrix = shuffle(matrices_, term);
      const bool second = band_ & p.gated;
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) {
        const int s = i % kStrips,
                  slice = lesser((along - term * p.pieces) * p.across + seat_.slice + i / kStrips, p.slices - 1);
        const Word own = lesser(item.row_of(p, band_) + lesser(seat_.top + row(s), p.band_rows - 1), p.rows - 1);
        const std::byte* values = (second ? p.values[1] : p.values[0]) + matrix * p.matrix_stride +
                                  std::uint64_t{own} * p.row_stride + (slice * kSliceBytes + 16 * line_lane());
#pragma unroll
        for (int l = 0; l < kSliceLoads; ++l)
          next_[i / kStrips].values[l].strip[s] = load_once(values + kStripBytes * l);
        if (kWidthShift > 0)
          next_[i / kStrips].scales[s] = load_scales<kWidthShift>(
              (second ? p.scales[1] : p.scales[0]) + matrix * p.scale_matrix_stride +
              std::uint64_t{own >> p.scale_row_shift} * p.scale_row_stride +
              (scale_column(slice, p.scale_slice_shift, kWidthShift) + (kWidthShift == 2 ? Slice::first_scale() : 0)));
      }
    }

    Word matrices_;
    Seat seat_;
    int band_ = 0, slot_ = 0;
    Slice next_[2] = {};
  };
};

using Feed = DirectFeed;

}  // namespace ferry::resident
