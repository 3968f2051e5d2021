#include "ops/resident/product.hpp"

#include <bit>

namespace ferry::resident {
namespace {

constexpr int kMostScaleBytes = 2048, kSpanSlotBytes = 18 << 10;  // of a slot

int exponent_of(Index power_of_two) { return std::countr_zero(std::uint64_t(power_of_two)); }

void describe_weights(Product& p, const Matrix& first, const Matrix& second) {
  p.values[0] = first.values, p.values[1] = second.values, p.scales[0] = first.scales, p.scales[1] = second.scales;
  p.matrix_stride = first.matrix_stride, p.scale_matrix_stride = first.scale_matrix_stride;
  p.row_stride = std::uint32_t(first.row_stride), p.scale_row_stride = std::uint32_t(first.scale_row_stride);
  p.width_shift = first.type == Type::e2m1x2 ? 2 : first.type == Type::e4m3 ? 1 : 0;
  p.scale_row_shift = first.type == Type::e4m3 ? lesser(exponent_of(first.block.rows), 31) : 0;
  p.scale_slice_shift = first.type == Type::e4m3 ? lesser(exponent_of(first.block.columns / kSliceBytes), 31) : 0;
  p.rows = int(first.rows), p.matrices = int(first.count);
  p.slices = int(2 * first.columns >> p.width_shift) / kSliceBytes;
  p.inverse_columns = 1 / float(first.columns);
}

bool has_aligned_scales(const Product& p) {
  return (std::uintptr_t(p.scales[0]) | std::uintptr_t(p.scales[1]) | p.scale_matrix_stride | p.scale_row_stride) %
             16 ==
         0;
}

// The most that a slot of so many rows has. A run is widened to boundaries of 16 bytes.
Index scale_bytes(const Product& p, int rows) {
  if (p.width_shift == 0) return 0;
  if (p.box_bytes > 0) return Index{rows} * p.box_bytes;
  const auto touched = [](int count, int shift) { return lesser(count, ((count - 1) >> shift) + 2); };
  const Index run = Index{touched(rows, p.scale_row_shift) - 1} * p.scale_row_stride +
                    (touched(p.across, p.scale_slice_shift) << (1 + p.width_shift));
  return p.pieces == 1 && has_aligned_scales(p) ? round_up(run, 16) : run + 30;
}

// As few rounds of items as shared memory allows, each with about one for every workgroup.
Index rows_of_an_item(const Product& p, Index most, Index workers) {
  const Index least = ceil_div(p.rows, most);
  return ceil_div(p.rows, greater(least, round_up(p.groups * least, workers) / p.groups));
}

void cut_spans(Product& p, const Matrix& matrix, Index workers, int wave_width) {
  using tuned::spans::Cuts;
  p.groups = p.tokens * p.batches, p.x_shift = 3;
  p.part_rows = int(rows_of_an_item(p, Cuts::most_rows(matrix, p.gated), workers));
  p.spans = Cuts::of(matrix, kWaves * wave_width, p.part_rows, kSpanSlotBytes);
  p.across = p.spans.across, p.pieces = p.spans.pieces, p.band_rows = p.spans.band_rows, p.abreast = 1;
  p.slot_bytes = int(round_up(p.spans.slot_bytes(), 1024));
}

void cut_slices(Product& p, Index workers) {
  p.x_shift = p.width_shift;
  p.across = int(ceil_div(p.slices, ceil_div(p.slices, kWaves)));
  // A slot ends with its term, and starts with a block of scales or lies within one.
  while ((p.terms > 1 && p.slices % p.across != 0) ||
         (p.scale_slice_shift > 0 && !std::has_single_bit(unsigned(p.across))))
    --p.across;
  p.pieces = int(ceil_div(p.slices, p.across));
  p.box_bytes = p.width_shift == 2 && p.pieces > 1 && has_aligned_scales(p) ? 8 * kWaves : 0;
  p.abreast = int(ceil_div(p.across, 2));
  int tallest = 16 * (kTeamWaves / p.abreast);
  while (scale_bytes(p, tallest) > kMostScaleBytes) --tallest;

  const int tile = p.ids || p.width_shift == 2 ? 1 : int(std::bit_ceil(unsigned(lesser(p.tokens, kMostTile))));
  p.tile_shift = exponent_of(tile), p.groups = int(ceil_div(p.tokens, tile)) * p.batches;
  const Index share = rows_of_an_item(p, tallest * (kMostSums / tile >> p.gated), workers);
  const Index bands = ceil_div(share, tallest);
  p.band_rows = int(ceil_div(share, bands)), p.part_rows = int(bands) * p.band_rows;
  p.slot_bytes = int(round_up(p.band_rows * p.across * kSliceBytes + scale_bytes(p, p.band_rows), 1024));
}

}  // namespace

Index cut_product(Product& p, const Matrix& first, const Matrix& second, Index workers, int wave_width) {
  describe_weights(p, first, second);
  is_in_spans(first.type) ? cut_spans(p, first, workers, wave_width) : cut_slices(p, workers);
  p.chunk_slots = (kXBytes >> p.tile_shift) / (p.across * kSliceBytes << p.width_shift);
  p.by_groups = Divisor{p.groups}, p.by_batches = Divisor{p.batches}, p.by_band_rows = Divisor{p.band_rows};
  p.by_abreast = Divisor{p.abreast}, p.by_pieces = Divisor{p.pieces};
  return p.groups * ceil_div(p.rows, p.part_rows);
}

}  // namespace ferry::resident
