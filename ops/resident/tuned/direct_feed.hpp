// Weights that each wave loads for itself, a slot ahead. Its twin is hopper/ring_feed.hpp.
#pragma once

#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

class DirectFeed {
 public:
  static constexpr int kCopyingThreads = 0, kTeams = 1;
  struct Shared {};

  FERRY_DEVICE explicit DirectFeed(Shared&) {}
  static FERRY_DEVICE void initialise(Shared&) {}
  static FERRY_DEVICE void meet_copiers() { barrier(); }

  /// The slots of one chunk.
  template <int kWidthShift>
  class Reader {
   public:
    FERRY_DEVICE Reader(DirectFeed&, const Product& p, const Item& item, const Chunk& chunk, int)
        : matrices_(item.matrices(p)), spot_(chunk.first) {
      load(p, item);
    }

    static FERRY_DEVICE void open(int) {}
    static FERRY_DEVICE void pass() {}

    // After the last slot it loads that again, since LLVM would wait at once for a load under a condition.
    FERRY_DEVICE void take(const Product& p, const Item& item, const Chunk& chunk, Slice (&parts)[kTeams]) {
      parts[0] = next_;
      if (slot_ + 1 < chunk.slots) {
        ++slot_, spot_.advance(p.pieces);
      } else if (fragment_ + 1 < item.fragments) {
        ++fragment_, slot_ = 0, spot_ = chunk.first;
      }
      load(p, item);
    }

   private:
    // A wave past the row's end reads the last slice, and does not use it.
    FERRY_DEVICE void load(const Product& p, const Item& item) {
      const Word matrix = shuffle(matrices_, spot_.term);
      const int slice = spot_.piece * kWaves + lesser(wave_index(), spot_.bytes(p) / kSliceBytes - 1);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        const int row = item.row_of(p, fragment_) + lesser(s * kLines + line(), item.rows_of(p, fragment_) - 1);
        const RowPlace place{p, Word(item.first_row + row), (fragment_ & p.gated) != 0};
        const std::byte *values = place.values + matrix * p.matrix_stride + (slice * kSliceBytes + 16 * line_lane()),
                        *scales = place.slice_scales(p, matrix, slice);
#pragma unroll
        for (int l = 0; l < kSliceLoads; ++l) next_.values[l].strip[s] = load_once(values + kStripBytes * l);
        if (kWidthShift > 0)
          next_.scales[s] = load_scales<kWidthShift>(scales + (kWidthShift == 2 ? Slice::first_scale() : 0));
      }
    }

    Word matrices_;
    Spot spot_;
    int fragment_ = 0, slot_ = 0;
    Slice next_ = {};
  };
};

using Feed = DirectFeed;

}  // namespace ferry::resident
