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
  static FERRY_DEVICE void meet_copiers() { barrier(); }
  static FERRY_DEVICE void publish(Word* flag, Word items) { tile::publish({flag, ~0U, ~0U}, 0, items, kThreads / 2); }
  static FERRY_DEVICE void close() {}

  /// The slots of one chunk.
  template <int kWidthShift>
  class Reader {
   public:
    // A bad id reads the last matrix.
    FERRY_DEVICE Reader(DirectFeed&, const Product& p, const Item& item, const Chunk& chunk, const Seat& seat)
        : matrices_(p.ids ? lesser<Word>(p.ids[item.own_id(p)], p.matrices - 1) : item.batch),
          seat_(seat),
          spot_(chunk.first) {
      load(p, item);
    }

    static FERRY_DEVICE int row(int strip) { return strip * kLines + line(); }
    static FERRY_DEVICE void open(const Product&, const Item&, int) {}

    // After the last slot it loads that again, since LLVM would wait at once for a load under a condition.
    FERRY_DEVICE void arrive(const Product& p, const Item& item, const Chunk& chunk) {
      present_ = next_;
      if (slot_ + 1 < chunk.slots) {
        ++slot_, spot_.advance(p.across, p.slices);
      } else if (band_ + 1 < item.bands) {
        ++band_, slot_ = 0, spot_ = chunk.first;
      }
      load(p, item);
    }
    FERRY_DEVICE const Slice& read(int) const { return present_; }
    static FERRY_DEVICE void leave(const Sums&) {}

   private:
    // Past an edge it reads the last row or slice, which is not used.
    FERRY_DEVICE void load(const Product& p, const Item& item) {
      const Word matrix = shuffle(matrices_, spot_.term);
      const int slice = lesser(spot_.slice + seat_.slice, p.slices - 1);
      const bool second = band_ & p.gated;
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        const Word own = lesser(item.row_of(p, band_) + lesser(seat_.top + row(s), p.band_rows - 1), p.rows - 1);
        const std::byte* values = (second ? p.values[1] : p.values[0]) + matrix * p.matrix_stride +
                                  std::uint64_t{own} * p.row_stride + (slice * kSliceBytes + 16 * line_lane());
#pragma unroll
        for (int l = 0; l < kSliceLoads; ++l) next_.values[l].strip[s] = load_once(values + kStripBytes * l);
        if (kWidthShift > 0)
          next_.scales[s] = load_scales<kWidthShift>(
              (second ? p.scales[1] : p.scales[0]) + matrix * p.scale_matrix_stride +
              std::uint64_t{own >> p.scale_row_shift} * p.scale_row_stride +
              (scale_column(slice, p.scale_slice_shift, kWidthShift) + (kWidthShift == 2 ? Slice::first_scale() : 0)));
      }
    }

    Word matrices_;
    Seat seat_;
    Spot spot_;
    int band_ = 0, slot_ = 0;
    Slice present_ = {}, next_ = {};
  };
};

using Feed = DirectFeed;

}  // namespace ferry::resident
