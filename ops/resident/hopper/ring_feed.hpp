// Weights that four more waves copy into a ring in shared memory. They run ahead of the others, through stages and
// layers, so memory stays busy while those wait for flags. Its twin is tuned/direct_feed.hpp.
#pragma once

#include "offload/arch/hopper.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

class RingFeed {
 public:
  static constexpr int kTeams = 2, kCopiers = 4, kCopyingThreads = kCopiers * kWaveWidth;
  static constexpr int kRows = 164, kSlots = kWaveWidth;  // the most that the ring holds
  static constexpr Word kMostInFlight = 48 << 10;         // bytes: more only delays the workers' own loads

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
    shared.full[threadIdx.x].initialise(1 + kWaveWidth);
    shared.empty[threadIdx.x].initialise(kWaves / kTeams);
    hopper::share_with_engines();
  }
  static FERRY_DEVICE void meet_copiers() { hopper::meet<kWaves * kWaveWidth + kCopyingThreads>(1); }

  template <int kWidthShift>
  class Reader {
   public:
    FERRY_DEVICE Reader(RingFeed& feed, const Product&, const Item&, const Chunk&, int first_slice)
        : feed_(feed),
          values_(hopper::kept(first_slice * kSliceBytes + 16 * line_lane())),
          scales_(hopper::kept(kSlotBytes + 8 * first_slice + (kWidthShift == 2 ? sum_column(0) : 0))),
          leads_(hopper::kept(lane() == 0)) {}

    /// Starts a fragment of this many rows.
    FERRY_DEVICE void open(int rows) {
      rows_ = rows;
#pragma unroll
      for (int s = 0; s < kStrips; ++s) own_[s] = lesser(s * kLines + line(), rows - 1);
    }

    FERRY_DEVICE void take(const Product&, const Item&, const Chunk&, Slice (&parts)[kTeams]) const {
      Shared& shared = feed_.shared_;
      const Word slot = feed_.slot_;
      const std::byte* own[kStrips];
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        own[s] = reinterpret_cast<const std::byte*>(&shared.rows[wrapped(feed_.row_ + own_[s])]);
      shared.full[slot % kSlots].wait(slot / kSlots % 2);
#pragma unroll
      for (int i = 0; i < 2 * kTeams * kStrips; ++i) {
        const int s = i % kStrips, l = i / kStrips % 2, part = i / kStrips / 2;
        parts[part].values[l].strip[s] = load_quad(own[s] + values_ + part * kSliceBytes + 64 * l);
        if (l == 1) parts[part].scales[s] = kWidthShift > 0 ? load_scales<kWidthShift>(own[s] + scales_ + 8 * part) : 0;
      }
      hopper::share_with_engines();
      wave_barrier();
      if (leads_) shared.empty[slot % kSlots].arrive();
    }

    /// Moves on, whichever team took the slot.
    FERRY_DEVICE void pass() { ++feed_.slot_, feed_.row_ = wrapped(feed_.row_ + rows_); }

   private:
    RingFeed& feed_;
    int values_, scales_, leads_, rows_ = 0, own_[kStrips] = {};
  };

  /// One of the copying waves. All count every slot, and each fills every fourth.
  class Copier {
   public:
    FERRY_DEVICE Copier(Shared& shared, int wave) : shared_(shared), wave_(wave) {}

    FERRY_DEVICE void copy(const Product& p, Word index) {
      const Item item{p, index};
      const Word matrices = item.matrices(p);
      const int pieces = agreed(p.pieces), last_bytes = agreed(Spot{0, pieces - 1}.bytes(p));
      if (const int column = int(threadIdx.x % kCopyingThreads) * 64; p.gain && index == 0 && column < p.columns)
        prefetch(p.gain + column);
#pragma unroll 1
      for (Chunk chunk{p}; chunk.slots > 0; chunk.next(p)) {
#pragma unroll 1
        for (int f = 0; f < item.fragments; ++f) {
          const int rows = agreed(item.rows_of(p, f));
          Spot spot = chunk.first;
#pragma unroll 1
          for (int i = 0; i < chunk.slots; ++i, spot.advance(pieces)) {
            const int bytes = spot.piece == pieces - 1 ? last_bytes : kSlotBytes;
            if (lane_ == slot_ % kSlots) own_rows_ = all_rows_, own_bytes_ = all_bytes_;
            all_rows_ += rows, all_bytes_ += rows * bytes;
            if (slot_ % kCopiers == wave_)
              fill(p, item.first_row + item.row_of(p, f), f & p.gated, rows, shuffle(matrices, spot.term), spot.piece,
                   bytes);
            ++slot_, row_ = wrapped(row_ + rows);
          }
        }
      }
    }

   private:
    // No wave waits on a barrier that is further back than this, so none can have gone round meanwhile.
    static constexpr Word kMostHeld = 13;

    // Each team gives its slots back in order. With more bytes in flight, flags and x would wait behind them.
    FERRY_DEVICE void make_room() const {
      const bool recent = (slot_ - lane_) % kSlots - 1 < kMostHeld;
      const int held = count_bits(Word(ballot(recent && all_rows_ - own_rows_ <= kRows)));
      const int flying = count_bits(Word(ballot(recent && all_bytes_ - own_bytes_ <= kMostInFlight)));
      const auto wait = [&](hopper::Barrier* barriers, int back) {
        if (const Word slot = slot_ - back; slot < slot_) barriers[slot % kSlots].wait(slot / kSlots % 2);
      };
      wait(shared_.empty, held + 2), wait(shared_.empty, held + 1);
      if (flying < held) wait(shared_.full, flying + 1);
    }

    // The addresses of bulk copies are the same in all lanes, or else each would take a loop. Eight lanes share the
    // scales of a row.
    FERRY_DEVICE void fill(const Product& p, Word first, bool second, int rows, Word matrix, int piece,
                           int bytes) const {
      hopper::Barrier& full = shared_.full[slot_ % kSlots];
      const auto own = std::uint64_t(RowPlace{p, first, second}.values + matrix * p.matrix_stride + piece * kSlotBytes);
      std::uint64_t from = std::uint64_t{Word(agreed(int(own >> 32)))} << 32 | Word(agreed(int(own)));
      const Word stride = agreed(int(p.row_stride));
      make_room();
      if (hopper::elected()) {
        full.arrive_expecting(rows * bytes);
#pragma unroll 4
        for (int r = 0; r < rows; ++r, from += stride)
          // NOLINTNEXTLINE(performance-no-int-to-ptr): the lanes agreed on it as two words
          hopper::copy_run(shared_.rows[wrapped(row_ + r)].slices, reinterpret_cast<const void*>(from), bytes, full);
      }
      if (const int slice = lane_ % kWaves; p.width_shift > 0 && slice * kSliceBytes < bytes) {
        const std::byte* scales = RowPlace{p, 0, second}.slice_scales(p, matrix, piece * kWaves + slice);
#pragma unroll
        for (int i = 0; i < 16; i += kWaveWidth / kWaves) {
          const int r = i + lane_ / kWaves;
          const std::byte* row = scales + std::uint64_t{(first + r) >> p.scale_row_shift} * p.scale_row_stride;
          Dual* to = &shared_.rows[wrapped(row_ + r)].scales[slice];
          if (r < rows) p.width_shift == 1 ? hopper::copy<4>(to, row) : hopper::copy<8>(to, row);
        }
      }
      full.arrive_after_copies();
    }

    Shared& shared_;
    Word wave_, lane_ = hopper::kept(lane());
    Word slot_ = 0, all_rows_ = 0, all_bytes_ = 0;     // so far
    Word own_rows_ = 1U << 31, own_bytes_ = 1U << 31;  // those before the slot that this lane stands for
    int row_ = 0;
  };

 private:
  static FERRY_DEVICE int wrapped(int row) { return int(lesser<Word>(row, row - kRows)); }

  Shared& shared_;
  Word slot_ = 0;
  int row_ = 0;
};

using Feed = RingFeed;

}  // namespace ferry::resident
