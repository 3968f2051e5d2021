// Weights that three more waves copy into a ring in shared memory. They run ahead of the others, through stages and
// layers, so memory stays busy while those wait. A fourth is their clerk. Its twin is tuned/direct_feed.hpp.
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
  static constexpr int kHelpingThreads = hopper::kGroupThreads, kCopiers = 3, kSlots = 64;
  static constexpr Word kBytes = 170 << 10;
  /// Enough to keep memory busy. More would only queue ahead of the loads for which a stage waits.
  static constexpr Word kMostInFlight = 44 << 10;

  struct Shared {
    alignas(1024) std::byte ring[kBytes];
    hopper::Barrier full[kSlots], empty[kSlots];
    Dual scales[kSlots];                 // where in the ring each slot's start
    std::byte overrun[4 * kSliceBytes];  // with the above, for the rows that a wave reads past a band's last
  };

  static_assert(sizeof(Shared) - kBytes >= 15 * kSliceBytes);

  FERRY_DEVICE explicit RingFeed(Shared& shared) : shared_(shared) {}

  static FERRY_DEVICE void initialise(Shared& shared) {
    if (threadIdx.x >= kSlots) return;
    shared.full[threadIdx.x].initialise(1);
    shared.empty[threadIdx.x].initialise(kWaves);
    hopper::share_with_engines();
  }
  static FERRY_DEVICE void meet_all() { hopper::meet<kThreads + kHelpingThreads>(1); }

  /// Between two stages, for the workers and their clerk.
  static FERRY_DEVICE void meet_clerk() { hopper::meet<kThreads + kWaveWidth>(3); }

  /// The slots of one chunk. The integer units bound this loop, so it counts in bytes and keeps its addresses.
  template <int kWidthShift>
  class Reader {
   public:
    FERRY_DEVICE Reader(RingFeed& feed, const Product& p, const Item&, const Chunk&, const Seat& seat)
        : feed_(feed),
          size_(p.slot_bytes),
          last_(kBytes - size_),
          count_(feed.count_),
          at_(feed.at_),
          team_(seat.team) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Word line =
            (seat.slice + (i < seat.slices ? i : 0)) * p.band_rows + lesser(seat.top, p.band_rows - 1) + row(0);
        values_[i] = line * kSliceBytes + 16 * (line_lane() ^ line % 8);
      }
      if (team_ > 0) pass();
      second_ = scale_column(1, p.scale_slice_shift, kWidthShift);
      column_ =
          scale_column(seat.slice, p.scale_slice_shift, kWidthShift) + (kWidthShift == 2 ? Slice::first_scale() : 0);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        rows_[s] = lesser(seat.top + row(s), p.band_rows - 1);
        scales_[s] = column_ + rows_[s] * scale_step(p);
      }
    }

    /// The two lines that shared memory serves together are four rows apart, and so in different banks.
    static FERRY_DEVICE int row(int strip) { return strip * kLines + line() / 2 + line() % 2 * 4; }

    FERRY_DEVICE void open(const Product& p, const Item& item, int band) {
      const Word first = item.row_of(p, band), shift = p.scale_row_shift;
#pragma unroll
      for (int s = 0; s < kStrips && kWidthShift == 1; ++s)
        scales_[s] = column_ + (((first + rows_[s]) >> shift) - (first >> shift)) * p.scale_row_stride;
    }

    FERRY_DEVICE void take(const Product&, const Item&, const Chunk&, Slice (&parts)[2]) {
      Shared& shared = feed_.shared_;
      if (at_ > last_) at_ = 0;
      of_slot(shared.full).wait(count_ / sizeof shared.full % 2);
      const Word scales = kWidthShift == 0 ? 0 : of_slot(shared.scales).word[0];
#pragma unroll
      for (int i = 0; i < 4 * kStrips; ++i) {
        const int s = i % kStrips, l = i / kStrips % 2, part = i / kStrips / 2;
        parts[part].values[l].strip[s] =
            load_quad(shared.ring + (at_ + values_[part] ^ 64 * l) + s * kLines * kSliceBytes);
        if (l == 1 && kWidthShift > 0)
          parts[part].scales[s] =
              load_scales<kWidthShift>(shared.ring + (scales + scales_[s] + part * (kWidthShift == 2 ? 8 : second_)));
      }
    }

    // An arrival can overtake loads, and the next copy would then land first. So it depends on sums to which all of
    // them have added. No arithmetic gives a NaN with every bit set.
    FERRY_DEVICE void give_back(const Sums& sums) {
      if (((bits_of(sums.value[0]) & bits_of(sums.value[2])) | others_) != ~0U)
        of_slot(feed_.shared_.empty).arrive(kTeams);
      count_ += sizeof(hopper::Barrier), own_end_ = at_ += size_;
      pass();
    }

    FERRY_DEVICE void close(int slots) {
      feed_.count_ += slots * sizeof(hopper::Barrier);
      feed_.at_ = (slots - 1) % kTeams == team_ ? own_end_ : at_;
    }

   private:
    // The other team's slot.
    FERRY_DEVICE void pass() { count_ += sizeof(hopper::Barrier), at_ = (at_ > last_ ? 0 : at_) + size_; }

    template <class T>
    FERRY_DEVICE T& of_slot(T (&all)[kSlots]) const {
      static_assert(sizeof(T) == sizeof(hopper::Barrier));
      return *reinterpret_cast<T*>(reinterpret_cast<std::byte*>(all) + count_ % sizeof all);
    }

    RingFeed& feed_;
    Word size_, last_, count_, at_, own_end_ = 0;
    int team_;
    Word values_[2], column_, second_, rows_[kStrips], scales_[kStrips];
    Word others_ = hopper::kept(lane() == 0 ? 0 : ~0);
  };

  class SpanReader {
   public:
    FERRY_DEVICE SpanReader(RingFeed& feed, const Product& p, const Item&) : feed_(feed), size_(p.slot_bytes) {}

    FERRY_DEVICE const std::byte* take(const Product&, const Item&, int, int, int) {
      Shared& shared = feed_.shared_;
      feed_.at_ = (feed_.at_ + size_ > kBytes ? 0 : feed_.at_) + size_;
      shared.full[slot()].wait(feed_.count_ / sizeof shared.full % 2);
      return shared.ring + shared.scales[slot()].word[0];
    }
    // As Reader's.
    FERRY_DEVICE void give_back(float sum) {
      if (lane() == 0 && bits_of(sum) != ~0U) feed_.shared_.empty[slot()].arrive();
      feed_.count_ += sizeof(hopper::Barrier);
    }

   private:
    FERRY_DEVICE Word slot() const { return feed_.count_ / sizeof(hopper::Barrier) % kSlots; }

    RingFeed& feed_;
    Word size_;
  };

  /// A wave that copies. All count every slot, and fill them in turn.
  class Copier {
   public:
    FERRY_DEVICE Copier(Shared& shared, int wave) : shared_(shared), turn_(wave) {}

    /// Lane i has the matrix of term i. Each lane works out one slot, of those that come next.
    FERRY_DEVICE void copy(const Product& p, const Maps& maps, const Item& item, Word matrices) {
#pragma unroll 1
      for (Chunk chunk{p}; chunk.slots > 0; chunk.next(p)) {
        const int all = item.bands * chunk.slots;
#pragma unroll 1
        for (int first = 0; first < all; first += kWaveWidth) {
          const bool in_spans = p.spans.groups > 0;
          const int own = lesser(first + lane(), all - 1), inner = in_spans ? item.bands : chunk.slots;
          const int outer = int((own + 0.5f) * quick_reciprocal(inner)), rest = own - outer * inner;
          const int band = in_spans ? rest : outer, along = chunk.first + (in_spans ? outer : rest);
          const int term = p.by_pieces.into(along), piece = along - term * p.pieces;
          const Word matrix = shuffle(matrices, term);
          const Order order =
              in_spans ? Order{item.source(p, matrix, piece, band), p.spans.bytes(piece, item.rows_in(p, band))}
                       : Order{p, maps, band & p.gated, item.row_of(p, band), piece * p.across, matrix};
#pragma unroll 1
          for (int i = 0; i < lesser(all - first, kWaveWidth); ++i) take_slot(p, order, i);
        }
      }
    }

   private:
    // A barrier tells only two phases apart. A copier looks this far back and a little more, and another may be as far
    // ahead of it, so together they must not go round.
    static constexpr Word kMostHeld = kSlots / 2 - 2;

    struct Order {
      // A slot in spans is one run, which goes the way of scales.
      FERRY_DEVICE Order(const std::byte* run, Word bytes) : map(nullptr), row(0), slice(0), matrix(0) {
        before = Word(std::uintptr_t(run)) % 16, scales = run - before, scale_bytes = int(before + bytes + 15) & ~15;
      }
      FERRY_DEVICE Order(const Product& p, const Maps& maps, int second, int row, int slice, Word matrix)
          : map(&maps.values[second]), row(row), slice(slice), matrix(int(matrix)) {
        const Word column = scale_column(slice, p.scale_slice_shift, p.width_shift);
        const Word first = (Word(row) >> p.scale_row_shift) * scale_step(p) + column;
        const Word end = (Word(lesser(row + p.band_rows, p.rows) - 1) >> p.scale_row_shift) * p.scale_row_stride +
                         scale_column(lesser(slice + p.across, p.slices) - 1, p.scale_slice_shift, p.width_shift) +
                         (2 << p.width_shift);
        scales = (second ? p.scales[1] : p.scales[0]) + matrix * p.scale_matrix_stride + first;
        before = (p.box_bytes > 0 ? column : Word(std::uintptr_t(scales))) % 16;
        scales -= before;
        scale_bytes = p.width_shift == 0 ? 0
                      : p.box_bytes > 0  ? p.band_rows * p.box_bytes
                                         : (end - first + before + 15) & ~15;
      }

      const CUtensorMap* map;
      const std::byte* scales;
      int row, slice, matrix, scale_bytes;
      Word before;  // the bytes that are copied ahead of its first scale
    };

    // Each lane knows where one of the latest slots starts, counted without going round.
    FERRY_DEVICE void take_slot(const Product& p, const Order& order, int owner) {
      const Word size = p.slot_bytes;
      if (at_ + size > kBytes) total_ += kBytes - at_, at_ = 0;
      const bool is_oldest = slot_ % kWaveWidth == Word(lane());
      if (--turn_ < 0) {
        turn_ = kCopiers - 1;
        const Word reach = (slot_ - 1 - lane()) % kWaveWidth >= kMostHeld ? ~0U : total_ + size - start_;
        const int held = count_bits(Word(ballot(reach <= kBytes))),
                  flying = count_bits(Word(ballot(reach <= kMostInFlight)));
        wait(shared_.empty, held), wait(shared_.empty, held + 1), wait(shared_.full, flying);
        if (lane() == owner) fill(p, order);
        wave_barrier();
      }
      if (is_oldest) start_ = total_;
      ++slot_, at_ += size, total_ += size;
    }

    // For the slot before the latest few. Each team gives its own back in order.
    FERRY_DEVICE void wait(hopper::Barrier* barriers, int spared) const {
      if (const Word slot = slot_ - 1 - spared; slot < slot_) barriers[slot % kSlots].wait(slot / kSlots % 2);
    }

    FERRY_DEVICE void fill(const Product& p, const Order& order) const {
      const int value_bytes = p.spans.groups > 0 ? 0 : p.band_rows * p.across * kSliceBytes;
      hopper::Barrier& full = shared_.full[slot_ % kSlots];
      std::byte* to = shared_.ring + at_;
      shared_.scales[slot_ % kSlots].word[0] = at_ + value_bytes + order.before;
      full.arrive_expecting(value_bytes + order.scale_bytes);
      if (value_bytes > 0) hopper::copy_slices(to, *order.map, order.row, order.slice, order.matrix, full);
      if (p.box_bytes > 0) {
        hopper::copy_box(to + value_bytes, order.map[2], 8 * order.slice & ~15, order.row, order.matrix, true, full);
      } else if (order.scale_bytes > 0) {
        hopper::copy_run(to + value_bytes, order.scales, order.scale_bytes, full);
      }
    }

    Shared& shared_;
    int turn_;  // the slots before its own next one
    Word slot_ = 0, at_ = 0, total_ = 0, start_ = 1U << 31;
  };

 private:
  // From one row of scales in a slot to the next.
  static FERRY_DEVICE Word scale_step(const Product& p) { return p.box_bytes > 0 ? p.box_bytes : p.scale_row_stride; }

  Shared& shared_;
  Word count_ = 0, at_ = 0;  // the former of the slots so far, times the size of a barrier
};

using Feed = RingFeed;

}  // namespace ferry::resident
