// Weights that four more waves copy into a ring in shared memory. They run ahead of the others, through stages and
// layers, so memory stays busy while those wait for flags. Its twin is tuned/direct_feed.hpp.
#pragma once

#include "offload/hip/hopper.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

class RingFeed {
 public:
  static constexpr int kCopiers = 4, kCopyingThreads = kCopiers * kWaveWidth;
  static constexpr int kRows = 164, kSlots = kWaveWidth;  // the most that the ring holds

  // The room for scales also puts neighbouring rows in different banks.
  struct Row {
    Quad slices[kWaves][kSliceBytes / 16];
    Dual scales[kWaves];
  };
  struct alignas(128) Shared {
    Row rows[kRows];
    hopper::Barrier full[kSlots], empty[kSlots];
  };

  FERRY_DEVICE explicit RingFeed(Shared& shared) : shared_(shared) {}

  static FERRY_DEVICE void initialise(Shared& shared) {
    if (threadIdx.x >= kSlots) return;
    shared.full[threadIdx.x].initialise(kCopiers + kCopyingThreads);
    shared.empty[threadIdx.x].initialise(kWaves);
    hopper::share_with_engines();
  }
  static FERRY_DEVICE void meet_copiers() { hopper::meet<kWaves * kWaveWidth + kCopyingThreads>(1); }

  template <int kWidthShift>
  class Reader {
   public:
    FERRY_DEVICE Reader(RingFeed& feed, const Product&, const Item&, const Chunk&) : feed_(feed) {}

    FERRY_DEVICE Slice take(const Product&, const Item&, const Chunk&, int rows) {
      Shared& shared = feed_.shared_;
      const Word slot = feed_.slot_++;
      const Row* own[kStrips];
#pragma unroll
      for (int s = 0; s < kStrips; ++s) own[s] = &shared.rows[wrapped(feed_.row_ + lesser(s * kLines + line(), rows - 1))];
      feed_.row_ = wrapped(feed_.row_ + rows);
      shared.full[slot % kSlots].wait(slot / kSlots % 2);
      Slice slice = {};
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) {
        const int l = i / kStrips, s = i % kStrips;
        const Dual& scales = own[s]->scales[wave_index()];
        slice.values[l].strip[s] = own[s]->slices[wave_index()][4 * l + quarter()];
        if (kWidthShift == 2) slice.scales[l][s] = reinterpret_cast<const std::uint8_t*>(&scales)[4 * l + quarter()];
        if (kWidthShift == 1 && l == 0) slice.scales[0][s] = scales.word[0];
      }
      wave_barrier();
      if (lane() == 0) shared.empty[slot % kSlots].arrive();
      return slice;
    }

   private:
    RingFeed& feed_;
  };

  /// One of the copying waves. It has every fourth row of a slot, and eight of its lanes share a row.
  class Copier {
   public:
    FERRY_DEVICE Copier(Shared& shared, int wave, Word most) : shared_(shared), wave_(wave), most_in_flight_(most) {}

    FERRY_DEVICE void copy(const Product& p, Word index) {
      const Item item{p, index};
      const Word matrices = item.matrices(p);
      const int own = wave_ + lane() / kWaves * kCopiers, slice = lane() % kWaves;
#pragma unroll 1
      for (Chunk chunk{p}; chunk.slots > 0; chunk.next(p)) {
#pragma unroll 1
        for (int f = 0; f < item.fragments; ++f) {
          const int rows = item.rows_of(p, f);
          const RowPlace place{p, Word(item.first_row + item.row_of(p, f) + own), (f & p.gated) != 0};
          Spot spot = chunk.first;
#pragma unroll 1
          for (int i = 0; i < chunk.slots; ++i, spot.advance(p.pieces)) {
            const int bytes = spot.bytes(p);
            const Word matrix = shuffle(matrices, spot.term);
            hopper::Barrier& full = shared_.full[issued_ % kSlots];
            Row& row = shared_.rows[wrapped(row_ + own)];
            make_room(rows, rows * bytes);
            if (lane() == 0) full.arrive_expecting((rows - wave_ + kCopiers - 1) / kCopiers * bytes);
            if (own < rows && slice == 0)
              hopper::copy_run(row.slices, place.values + matrix * p.matrix_stride + spot.piece * kSlotBytes, bytes, full);
            if (own < rows && slice * kSliceBytes < bytes) {
              const std::byte* scales = place.slice_scales(p, matrix, spot.piece * kWaves + slice);
              if (p.width_shift == 1) hopper::copy<4>(&row.scales[slice], scales);
              if (p.width_shift == 2) hopper::copy<8>(&row.scales[slice], scales);
            }
            full.arrive_after_copies();
          }
        }
      }
    }

   private:
    // Lane i keeps the sizes of slot i. With more bytes in flight, flags and x would wait behind them.
    FERRY_DEVICE void make_room(int rows, Word bytes) {
      for (; flying_ + bytes > most_in_flight_ && landed_ != issued_; ++landed_) {
        shared_.full[landed_ % kSlots].wait(landed_ / kSlots % 2);
        flying_ -= shuffle(bytes_, landed_ % kSlots);
      }
      for (; held_ + rows > kRows || issued_ - freed_ == kSlots; ++freed_) {
        shared_.empty[freed_ % kSlots].wait(freed_ / kSlots % 2);
        held_ -= shuffle(rows_, freed_ % kSlots);
        if (landed_ == freed_) flying_ -= shuffle(bytes_, landed_++ % kSlots);
      }
      if (lane() == int(issued_++ % kSlots)) rows_ = rows, bytes_ = bytes;
      held_ += rows, flying_ += bytes, row_ = wrapped(row_ + rows);
    }

    Shared& shared_;
    int wave_;
    Word most_in_flight_;
    Word issued_ = 0, landed_ = 0, freed_ = 0, flying_ = 0, bytes_ = 0;
    int row_ = 0, held_ = 0, rows_ = 0;
  };

 private:
  static FERRY_DEVICE int wrapped(int row) { return row < kRows ? row : row - kRows; }

  Shared& shared_;
  Word slot_ = 0;
  int row_ = 0;
};

}  // namespace ferry::resident
