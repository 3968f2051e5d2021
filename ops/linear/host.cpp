// Up to four tokens are bound by memory, so whole rows of weights stream through registers. More tokens share panels
// of widened weights. Either way x is widened once for a band of rows, and all scratch is on the stack.
#include "ops/linear/host.hpp"

#include <algorithm>

#include "offload/numbers.hpp"

namespace ferry::host {
namespace {

constexpr Index kMostBandRows = 16 * kRowMultiple, kArrangedFloats = kTileTokens * kPanelColumns;
static_assert(kPanelColumns % gguf_block(Type::q4_k).values == 0);

// Tall bands widen x less often, and short ones keep more threads busy.
Index choose_band_rows(Index tiles, Index rows, int threads) {
  Index band = kMostBandRows;
  while (band > 2 * kRowMultiple && tiles * ceil_div(rows, band) < 4 * threads) band /= 2;
  return band;
}

const FormatLoops& loops_for(const InstructionSet& set, Type type) {
  if (is_gguf(type)) return set.gguf[int(type) - int(Type::q4_0)];
  switch (type) {
    case Type::f32:
      return set.f32;
    case Type::bf16:
      return set.bf16;
    case Type::f16:
      return set.f16;
    case Type::e2m1x2:
      return set.mxfp4;
    default:
      return set.fp8;
  }
}

}  // namespace

struct Product::Tile {
  Index batch, group, first_row, rows, count;
  Index tokens[kTileTokens];
  const std::byte* x[kTileTokens];

  Index pitch() const { return round_up(count, kRegisterTokens); }
};

Product::Product(const InstructionSet& set, const ConstView& x, const Matrix& weights, const View& out,
                 const Place* places, Index fan_out, int threads, bool may_round)
    : set_(set), x_(x), weights_(weights), out_(out), places_(places), fan_out_(fan_out) {
  const Index tokens = out.extent(1), full_tiles = ceil_div(tokens, kTileTokens);
  tiles_ = places ? tokens : full_tiles;
  band_rows_ = choose_band_rows(places ? greater(full_tiles, lesser(tokens, weights.count)) : out.extent(0) * tiles_,
                                weights.rows, threads);
  bands_ = ceil_div(weights.rows, band_rows_);
  if (may_round && set.int8 && is_gguf(weights.type) && (places || (tokens - 1) % kTileTokens < kRegisterTokens))
    int8_ = &(*set.int8)[int(weights.type) - int(Type::q4_0)];
}

// With places, every token has a number for each band, but only those that start a tile are items.
Index Product::after(Index item) const {
  if (!places_ || (item + 1) % bands_ != 0) return item + 1;
  return (item / bands_ + places_[item / bands_].run) * bands_;
}

// Neighbouring items share what the cache can keep: x if each tile has its own matrix, else the weights.
Product::Tile Product::tile_of(Index item) const {
  const Index index = places_ ? item / bands_ : item % tiles_, band = places_ ? item % bands_ : item / tiles_ % bands_;
  Tile tile;
  tile.batch = item / (tiles_ * bands_);
  tile.group = places_ ? places_[index].group : tile.batch;
  tile.first_row = band * band_rows_;
  tile.rows = lesser(band_rows_, weights_.rows - tile.first_row);
  tile.count = places_ ? places_[index].run : lesser<Index>(kTileTokens, out_.extent(1) - index * kTileTokens);
  for (Index t = 0; t < tile.count; ++t) {
    tile.tokens[t] = places_ ? places_[index + t].token : index * kTileTokens + t;
    if (weights_.columns == 0) continue;  // x may then be null
    const Index offset = tile.batch * x_.stride(0) + tile.tokens[t] / fan_out_ * x_.stride(1);
    tile.x[t] = static_cast<const std::byte*>(x_.data()) + offset * size_of(x_.type());
  }
  return tile;
}

// Pairs are moved as if they were f32. Gives the columns that make whole steps of them.
Index Product::add_pairs(const Tile& tile, Index columns, float* arranged, float* panel, float* sums) const {
  const Index pairs = columns / (2 * kStep) * kStep;
  for (Index first = 0; first < pairs; first += kPanelColumns) {
    const Patch patch{weights_, tile.group, tile.first_row, tile.rows, first, lesser(kPanelColumns, pairs - first)};
    for (Index t = 0; t < tile.count; ++t)
      set_.f32.arrange(Type::f32, tile.x[t] + 4 * first, patch.columns, arranged + t * patch.columns);
    for (Index row = 0; row < tile.rows; row += set_.panel_rows) {
      set_.f32.widen(patch, row, panel);
      set_.pairs.multiply_panel(panel, patch.columns, arranged, tile.count, sums + row * tile.pitch());
    }
  }
  return 2 * pairs;
}

void Product::add_steps(const Tile& tile, Index columns, float* arranged, float* panel, float* sums) const {
  const bool rounds = int8_ && tile.count <= kRegisterTokens;
  const FormatLoops& loops = rounds ? *int8_ : loops_for(set_, weights_.type);
  const bool few = rounds || (tile.count <= kRegisterTokens && loops.stream[tile.count - 1]);
  const Index width = few ? kArrangedFloats / tile.count / kPanelColumns * kPanelColumns : kPanelColumns;
  const bool paired = !few && set_.pairs && weights_.type == Type::bf16 && x_.type() == Type::bf16;
  for (Index first = paired ? add_pairs(tile, columns, arranged, panel, sums) : 0; first < columns; first += width) {
    const Patch patch{weights_, tile.group, tile.first_row, tile.rows, first, lesser(width, columns - first)};
    for (Index t = 0; t < tile.count; ++t)
      loops.arrange(x_.type(), tile.x[t] + first * size_of(x_.type()), patch.columns, arranged + t * patch.columns);
    if (few) {
      for (Index t = 0; t < (rounds ? tile.count : 1); ++t)
        loops.stream[rounds ? 0 : tile.count - 1](patch, arranged + t * patch.columns, sums + t);
      continue;
    }
    for (Index row = 0; row < tile.rows; row += set_.panel_rows) {
      loops.widen(patch, row, panel);
      set_.multiply_panel(panel, patch.columns, arranged, tile.count, sums + row * tile.pitch());
    }
  }
}

// The columns from `first` on, which fill no step, are padded with zeros. MXFP4 and GGUF have none.
void Product::add_tail(const Tile& tile, Index first, float* arranged, float* panel, float* sums) const {
  const Patch patch{weights_, tile.group, tile.first_row, tile.rows, first, weights_.columns - first};
  std::fill_n(arranged, tile.count * kStep, 0.0f);
  for (Index t = 0; t < tile.count; ++t)
    for (Index j = 0; j < patch.columns; ++j)
      arranged[t * kStep + j] = read_activation(x_.type(), tile.x[t], first + j);
  for (Index row = 0; row < tile.rows; row += set_.panel_rows) {
    for (Index r = 0; r < set_.panel_rows; ++r) {
      float* widened = panel + r * kPanelColumns;
      std::fill_n(widened, kStep, 0.0f);
      if (row + r >= tile.rows) continue;
      const std::byte* values = patch.values(row + r);
      const auto* scales = reinterpret_cast<const float*>(patch.scales(row + r));
      for (Index j = first; j < weights_.columns; ++j) {
        const float value = read_number(weights_.type, values, j);
        widened[j - first] = scales ? value / unit_of(weights_.type) * scales[j / weights_.block.columns] : value;
      }
    }
    set_.multiply_panel(panel, kStep, arranged, tile.count, sums + row * tile.pitch());
  }
}

void Product::run(Index item) const {
  alignas(64) float arranged[kArrangedFloats], panel[kPanelRows * kPanelColumns], sums[kMostBandRows * kTileTokens];
  const Tile tile = tile_of(item);
  const Index pitch = tile.pitch(), whole = weights_.columns / kStep * kStep;
  std::fill_n(sums, round_up(tile.rows, kRowMultiple) * pitch, 0.0f);
  if (tile.group < weights_.count) {
    add_steps(tile, whole, arranged, panel, sums);
    if (whole < weights_.columns) add_tail(tile, whole, arranged, panel, sums);
  }
  const float unit = unit_of(weights_.type);
  const RealLoops<float>& loops = set_.in<float>();
  if (tile.count == 1) {
    for (Index row = 0; row < tile.rows; ++row) arranged[row] = sums[row * kRegisterTokens];
  } else {
    loops.pack(Part::of(sums, 1, pitch), tile.count, tile.rows, {arranged, kMostBandRows, loops.panel}, 0);
  }
  const Part out = Part::of(out_).after(tile.batch * out_.stride(0) + tile.first_row);
  for (Index t = 0; t < tile.count; ++t)
    loops.finish(Part::of(arranged + t * kMostBandRows, 0), 1, tile.rows,
                 {.out = out.at(tile.tokens[t]), .alpha = unit});
}

}  // namespace ferry::host
