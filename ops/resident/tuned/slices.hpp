// The resident product's main loop.
#pragma once

#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

/// A wave's slices of one chunk, for weights of 16 >> kWidthShift bits.
///
/// MXFP4 has one token. Each of a slice's 8 blocks gets a column of the product to itself, in which the x of the other
/// blocks is zero. So its scales go on the sums, like those of FP8, and not on every weight.
template <int kWidthShift, class Feed>
class Slices {
 public:
  // Lines past the item's tokens repeat the last, and are never stored.
  static FERRY_DEVICE void multiply(const Product& p, const Item& item, const Chunk& chunk, Feed& feed) {
    using Reader = typename Feed::template Reader<kWidthShift>;
    auto& shared = ProductShared::get();
    const Seat seat{p};
    const int sum_step = ProductShared::kSumStride << p.tile_shift;
    const int slots = chunk.slots, across = p.across;
    const bool has_x = kWidthShift < 2 || (line() < 8 && line() % kLineLanes == line_lane());
    const int x_step = has_x ? kSliceQuads : 0;
    const Quad* x = !has_x ? shared.zeros + (line() ^ 2) % 8
                           : shared.x_of(p, lesser(line(), item.tokens - 1)) + seat.slice * kSliceQuads +
                                 (kWidthShift == 2 ? line() : line_lane());
    float* kept = &shared.sums[sum_column(0)][16 * wave_index() + Reader::row(0)];
    Reader reader{feed, p, item, chunk, seat};
#pragma unroll 1
    for (int band = 0, slot = seat.team; band < item.bands; ++band, slot -= slots, kept += sum_step) {
      reader.open(p, item, band);
      Sums sums = {};
#pragma unroll 1
      for (; slot < slots; slot += kTeams) {
        const int count = lesser(seat.slices, chunk.slices - slot * across - seat.slice);
        const Quad* own = x + slot * across * x_step;
        Slice parts[2];
        reader.take(p, item, chunk, parts);
        if (count > 1) {
          add(parts[0], own, sums), add(parts[1], own + x_step, sums);
        } else if (count > 0) {
          add(parts[0], own, sums);
        }
        reader.give_back(sums);
      }
      if constexpr (kWidthShift == 2) join_blocks(sums);
      if (sum_column(0) < item.tokens) keep(sums, kept, item.tokens - sum_column(0), chunk.opens());
    }
    reader.close(item.bands * slots);
  }

 private:
  static constexpr int kWidening = 1 << kWidthShift, kSliceQuads = kSliceBytes / 16 * kWidening;  // Quads of x
  static constexpr float kFactor =
      kWidthShift == 0 ? 1 : power_of_two(-kRaised - (kWidthShift == 1 ? kSmallOcp : kSmallFp4));

  static FERRY_DEVICE Quad widen(const Quad& codes, int i) {
    if constexpr (kWidthShift == 2) return fp4_to_small_bf16(codes.word[i]);
    if constexpr (kWidthShift == 0) return codes;
    const Dual low = ocp_to_small_bf16(codes.word[2 * i % 4]), high = ocp_to_small_bf16(codes.word[(2 * i + 1) % 4]);
    return {{low.word[0], low.word[1], high.word[0], high.word[1]}};
  }

  // In MXFP4 all loads meet the same x, and a column counts only for the load that has its block.
  static FERRY_DEVICE void add(const Slice& slice, const Quad* x, Sums& sums) {
    constexpr int kChains = kWidthShift == 2 ? kSliceLoads : 1;
    Sums chains[kChains] = {};
#pragma unroll
    for (int j = 0; j < kSliceLoads * kWidening; ++j) {
      const int l = j % kSliceLoads, i = j / kSliceLoads;
      Fragment weights;
#pragma unroll
      for (int s = 0; s < kStrips; ++s) weights.strip[s] = widen(slice.values[l].strip[s], i);
      multiply_add(chains[l % kChains], weights, load_quad(x + 8 * i + (kWidthShift == 2 ? 0 : kLineLanes * l)));
    }
#pragma unroll
    for (int r = 0; r < kSums; ++r) {
      if constexpr (kWidthShift == 2) {
        Word sum = 0;  // by masks, as a choice among the chains would put them in memory
#pragma unroll
        for (int l = 0; l < kChains; ++l)
          sum |= bits_of(chains[l].value[r]) & -Word(sum_column(kStripSums < 8 ? 0 : r) / kLineLanes == l);
        sums.value[r] += float_of(sum) * float_of(slice.scale_byte(r) << 23);
      } else {
        sums.value[r] += chains[0].value[r] * (kWidthShift == 0 ? 1 : float_of(Word(slice.scales[sum_strip(r)])));
      }
    }
  }

  // Of the lane's first `columns`.
  static FERRY_DEVICE void keep(const Sums& sums, float* kept, int columns, bool opens) {
    const auto place = [&](int r) { return kept + sum_offset(r) * ProductShared::kSumStride + sum_strip(r) * kLines; };
    Sums all;
#pragma unroll
    for (int r = 0; r < kSums; ++r) all.value[r] = sums.value[r] * kFactor;
    if (!opens) {
#pragma unroll
      for (int r = 0; r < kSums; ++r) all.value[r] += sum_offset(r) < columns ? *place(r) : 0;
    }
#pragma unroll
    for (int r = 0; r < kSums; ++r)
      if (sum_offset(r) == 0 || (kWidthShift < 2 && sum_offset(r) < columns)) *place(r) = all.value[r];
  }

  // Into column 0.
  static FERRY_DEVICE void join_blocks(Sums& sums) {
#pragma unroll
    for (int first = 0; first < kSums; first += kStripSums) {
#pragma unroll
      for (int r = 1; r < kStripSums; ++r) sums.value[first] += sums.value[first + r];
      sums.value[first] = line_sum(sums.value[first]);
    }
  }
};

}  // namespace ferry::resident
