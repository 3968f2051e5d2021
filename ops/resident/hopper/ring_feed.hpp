// Weights that three more waves copy into a ring in shared memory. They run ahead of the others, through stages and
// layers, so memory stays busy while those wait. A fourth makes their fences. Its twin is tuned/direct_feed.hpp.
#pragma once

#include "offload/arch/hopper.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

/// A product's notes. A slot's values are one box: slices of rows of kSliceBytes.
struct Maps {
  CUtensorMap values[2], scales[2];
};
static_assert(sizeof(Maps) == kNoteBytes);

class RingFeed {
 public:
  static constexpr bool kRunsAhead = true;
  static constexpr int kHelpingThreads = hopper::kGroupThreads, kCopiers = 3, kSlots = 32;
  static constexpr Word kBytes = 171 << 10;

  struct Note {
    Word* flag;  // null at the end
    Word items;
  };
  struct Shared {
    hopper::Barrier full[kSlots], empty[kSlots];
    Word skews[kSlots];  // from a scale's place in its matrix to that in the slot
    Note notes[2];
    alignas(1024) std::byte ring[kBytes];
  };

  FERRY_DEVICE explicit RingFeed(Shared& shared) : shared_(shared) {}

  static FERRY_DEVICE void initialise(Shared& shared) {
    if (threadIdx.x >= kSlots) return;
    shared.full[threadIdx.x].initialise(1);
    shared.empty[threadIdx.x].initialise(kWaves);
    hopper::share_with_engines();
  }
  static FERRY_DEVICE void meet_all() { hopper::meet<kThreads + kHelpingThreads>(1); }
  static FERRY_DEVICE void meet_copiers() { hopper::meet<kThreads + kCopiers * kWaveWidth>(2); }

  FERRY_DEVICE void publish(Word* flag, Word items) {
    if (threadIdx.x == kThreads / 2) shared_.notes[notes_ % 2] = {flag, items};
    ++notes_;
    meet_publisher();
  }
  FERRY_DEVICE void close() { publish(nullptr, 0); }

  /// The whole life of the wave that publishes.
  static FERRY_DEVICE void run_publisher(const Shared& shared) {
#pragma unroll 1
    for (int turn = 0;; turn ^= 1) {
      meet_publisher();
      const Note note = shared.notes[turn];
      if (!note.flag) return;
      if (lane() == 0) release(), flag_add(note.flag, note.items);
      wave_barrier();
    }
  }

  template <int kWidthShift>
  class Reader {
   public:
    FERRY_DEVICE Reader(RingFeed& feed, const Product& p, const Item&, const Chunk&, const Seat& seat)
        : feed_(feed), size_(p.slot_bytes), slice_(seat.slice), slice_shift_(p.scale_slice_shift) {
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        rows_[s] = lesser(seat.top + row(s), p.band_rows - 1);
        const int line = seat.slice * p.band_rows + rows_[s];
        values_[s] = line * kSliceBytes + 16 * hopper::swizzled(line_lane(), line);
      }
    }

    /// The two lines that shared memory serves together are four rows apart, and so in different banks.
    static FERRY_DEVICE int row(int strip) { return strip * kLines + line() / 2 + line() % 2 * 4; }

    FERRY_DEVICE void open(const Product& p, const Item& item, int band) {
#pragma unroll
      for (int s = 0; s < kStrips && kWidthShift > 0; ++s) {
        scales_[s] = (Word(lesser(item.row_of(p, band) + rows_[s], p.rows - 1)) >> p.scale_row_shift) * scale_step(p) +
                     (kWidthShift == 2 ? Slice::first_scale() : 0);
      }
    }

    FERRY_DEVICE void arrive(const Product&, const Item&, const Chunk&) {
      if (feed_.at_ + size_ > kBytes) feed_.at_ = 0;
      feed_.shared_.full[feed_.slot_ % kSlots].wait(feed_.slot_ / kSlots % 2);
    }

    FERRY_DEVICE Slice read(int first_slice) const {
      const Shared& shared = feed_.shared_;
      Slice slice;
      const Word column = kWidthShift == 0 ? 0
                                           : shared.skews[feed_.slot_ % kSlots] +
                                                 scale_column(first_slice + slice_, kWidthShift == 2 ? 0 : slice_shift_, kWidthShift);
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i)
        slice.values[i / kStrips].strip[i % kStrips] =
            load_quad(shared.ring + (feed_.at_ + (values_[i % kStrips] ^ 64 * (i / kStrips))));
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        slice.scales[s] = kWidthShift == 0 ? 0 : load_scales<kWidthShift>(shared.ring + (column + scales_[s]));
      return slice;
    }

    // An arrival can overtake loads, and the next copy would then land first. So it depends on sums to which all of them
    // have added. No arithmetic gives a NaN with every bit set.
    FERRY_DEVICE void leave(const Sums& sums) {
      if (leads_ && (bits_of(sums.value[0]) & bits_of(sums.value[2])) != ~0U)
        feed_.shared_.empty[feed_.slot_ % kSlots].arrive();
      ++feed_.slot_, feed_.at_ += size_;
    }

   private:
    RingFeed& feed_;
    Word size_;
    int slice_, slice_shift_, rows_[kStrips];
    Word values_[kStrips], scales_[kStrips] = {};
    bool leads_ = lane() == 0;
  };

  /// A wave that copies. All count every slot, and fill them in turn.
  class Copier {
   public:
    FERRY_DEVICE Copier(Shared& shared, int wave, Word most_in_flight) : shared_(shared), most_in_flight_(most_in_flight), turn_(wave) {}

    /// Lane i has the matrix of term i. Each lane works out one slot, of those that come next.
    FERRY_DEVICE void copy(const Product& p, const Maps& maps, const Item& item, Word matrices) {
#pragma unroll 1
      for (Chunk chunk{p}; chunk.slots > 0; chunk.next(p)) {
        const int all = item.bands * chunk.slots;
#pragma unroll 1
        for (int first = 0; first < all; first += kWaveWidth) {
          const int own = lesser(first + lane(), all - 1), band = int((own + 0.5f) * quick_reciprocal(chunk.slots));
          const int along = chunk.done - chunk.slots + own - band * chunk.slots, term = p.by_pieces.into(along);
          const Order order{p, maps, band & p.gated, item.row_of(p, band), (along - term * p.pieces) * p.across,
                            shuffle(matrices, term)};
#pragma unroll 1
          for (int i = 0; i < lesser(all - first, kWaveWidth); ++i) take_slot(p, order, i);
        }
      }
    }

   private:
    struct Order {
      FERRY_DEVICE Order(const Product& p, const Maps& maps, int second, int row, int slice, Word matrix)
          : map(&maps.values[second]), row(row), slice(slice), matrix(int(matrix)) {
        const Word column = scale_column(slice, p.scale_slice_shift, p.width_shift);
        const Word first = (Word(row) >> p.scale_row_shift) * scale_step(p) + column;
        const Word end = (Word(lesser(row + p.band_rows, p.rows) - 1) >> p.scale_row_shift) * p.scale_row_stride +
                         scale_column(lesser(slice + p.across, p.slices) - 1, p.scale_slice_shift, p.width_shift) +
                         (2 << p.width_shift);
        scales = (second ? p.scales[1] : p.scales[0]) + matrix * p.scale_matrix_stride + first;
        const Word before = (p.box_bytes > 0 ? column : Word(std::uintptr_t(scales))) % 16;
        scales -= before, start = first - before;
        scale_bytes = p.width_shift == 0 ? 0 : p.box_bytes > 0 ? p.band_rows * p.box_bytes : (end - start + 15) & ~15;
      }

      const CUtensorMap* map;
      const std::byte* scales;
      int row, slice, matrix, scale_bytes;
      Word start;  // of the scales that are copied, in their matrix
    };

    // Lane i knows where the latest slot with its barriers starts, counted without going round.
    FERRY_DEVICE void take_slot(const Product& p, const Order& order, int owner) {
      const Word size = p.slot_bytes;
      if (at_ + size > kBytes) total_ += kBytes - at_, at_ = 0;
      const bool is_oldest = slot_ % kSlots == Word(lane());
      if (--turn_ < 0) {
        turn_ = kCopiers - 1;
        const Word reach = is_oldest ? ~0U : total_ + size - start_;
        const int held = count_bits(Word(ballot(reach <= kBytes))), flying = count_bits(Word(ballot(reach <= most_in_flight_)));
        wait(shared_.empty, held), wait(shared_.full, flying);
        if (lane() == owner) fill(p, order);
        wave_barrier();
      }
      if (is_oldest) start_ = total_;
      ++slot_, at_ += size, total_ += size;
    }

    // For the slot before the latest few. They are given back in order.
    FERRY_DEVICE void wait(hopper::Barrier* barriers, int spared) const {
      if (const Word slot = slot_ - 1 - spared; slot < slot_) barriers[slot % kSlots].wait(slot / kSlots % 2);
    }

    FERRY_DEVICE void fill(const Product& p, const Order& order) const {
      const int value_bytes = p.band_rows * p.across * kSliceBytes;
      hopper::Barrier& full = shared_.full[slot_ % kSlots];
      std::byte* to = shared_.ring + at_;
      shared_.skews[slot_ % kSlots] = at_ + value_bytes - order.start;
      full.arrive_expecting(value_bytes + order.scale_bytes);
      hopper::copy_slices(to, *order.map, order.row, order.slice, order.matrix, full);
      if (p.box_bytes > 0) {
        hopper::copy_box(to + value_bytes, order.map[2], 8 * order.slice & ~15, order.row, order.matrix, true, full);
      } else if (order.scale_bytes > 0) {
        hopper::copy_run(to + value_bytes, order.scales, order.scale_bytes, full);
      }
    }

    Shared& shared_;
    Word most_in_flight_;
    int turn_;  // the slots before its own next one
    Word slot_ = 0, at_ = 0, total_ = 0, start_ = 1U << 31;
  };

 private:
  static FERRY_DEVICE void meet_publisher() { hopper::meet<kThreads + kWaveWidth>(3); }
  // From one row of scales in a slot to the next.
  static FERRY_DEVICE Word scale_step(const Product& p) { return p.box_bytes > 0 ? p.box_bytes : p.scale_row_stride; }

  Shared& shared_;
  Word slot_ = 0, at_ = 0, notes_ = 0;
};

using Feed = RingFeed;

}  // namespace ferry::resident
