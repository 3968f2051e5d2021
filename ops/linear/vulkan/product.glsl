// What the loops of a product share: which rows and tokens a workgroup has, and the epilogue.
#include "offload/vulkan/functions.glsl"
#include "ops/common/vulkan/glu.glsl"
#include "ops/common/vulkan/weights.glsl"
#include "ops/linear/vulkan/arguments.h"

FERRY_ARGUMENTS(ProductArguments)

layout(constant_id = 14) const int kTraits = 0;
layout(constant_id = 15) const int kXType = 0;
layout(constant_id = 16) const int kTokens = 64;  // of a tile

// A lone product has one matrix, and one tile of tokens.
const bool kGated = (kTraits & kIsGated) != 0, kLone = (kTraits & kIsLone) != 0, kGrouped = (kTraits & kHasGroups) != 0;
const int kToType = (kTraits & kGivesF32) != 0 ? kF32 : kBf16;

struct Tile {
  int batch, split, matrix, first_row;
  int first, count;  // of its tokens
  int begin, end;    // of its pieces of 32 columns; none if the matrix does not exist
};

// Tiles that read the same weights are neighbours. Only those that may be sorted may have split columns.
Tile find_tile(int rows, bool is_sorted) {
  const uint rest = kLone ? workgroup() : workgroup() / a.token_tiles,
             outer = kLone && !is_sorted ? 0 : rest / a.row_tiles;
  const int across = kLone ? 0 : int(workgroup() - rest * a.token_tiles), splits = is_sorted ? a.splits : 1;
  const int batch = int(outer / splits), split = int(outer % splits);
  Tile tile = Tile(batch, split, batch, int(rest - outer * a.row_tiles) * rows, across * kTokens,
                   min(kTokens, a.tokens - across * kTokens), 0, 0);
  if (kGrouped) {
    const Address entry = a.groups + 4 * (is_sorted ? a.tokens + 3 * Index(across) : across);
    tile.matrix = INTEGER(entry, 0);
    if (is_sorted) tile.first = INTEGER(entry, 1), tile.count = INTEGER(entry, 2);
  }
  const int pieces = uint(tile.matrix) < uint(a.w.count) ? ceil_div(a.w.columns, 32) : 0;
  const int each = 2 * ceil_div(pieces, 2 * splits);
  tile.begin = split * each, tile.end = min(tile.begin + each, pieces);
  return tile;
}

// Past the end of a tile, its last token and the last row stand in, so that no load has a condition.
int token_at(Tile tile, int i, bool is_sorted) {
  const int place = tile.first + min(i, tile.count - 1);
  return is_sorted && kGrouped ? INTEGER(a.groups, place) : place;
}
uint source_of(int token) { return kGrouped ? uint(token) / a.fan_out : token; }
Address x_of(Tile tile, int token) { return a.x + uint(tile.batch) * a.x_batch + source_of(token) * a.x_row; }
Row row_at(Tile tile, int i) {
  const int row = tile.first_row + i;
  Stored w = a.w;
  if (kGated && (i & 1) != 0) w.values = a.up_values, w.scales = a.up_scales;
  return row_of(w, tile.matrix, min(kGated ? row >> 1 : row, w.rows - 1));
}

float biased(float sum, Address biases, Tile tile, int row) {
  if ((kTraits & kHasBias) == 0) return sum;
  return sum + float_or(uint(tile.matrix) < uint(a.w.count) ? biases : 0ul,
                        Index(tile.matrix) * a.bias_matrix + Index(row) * a.bias_row, -0.0);
}

void put(Address to, float value) {
  write_activation(kToType, to, (kTraits & kDoesAdd) != 0 ? read_activation(kToType, to) + value : value);
}

// Of the tile's rows i and i + 1, for an even i.
void finish(Tile tile, int token, int i, vec2 sums) {
  const int row = kGated ? tile.first_row + i >> 1 : tile.first_row + i;
  if (row >= a.w.rows) return;
  const Address to = a.to + uint(tile.batch) * a.to_batch + uint(token) * a.to_row + uint(row) * size_of(kToType);
  const float first = biased(sums.x, a.bias, tile, row);
  if (!kGated && row + 1 < a.w.rows) put(to + size_of(kToType), biased(sums.y, a.bias, tile, row + 1));
  put(to, kGated ? glu(first, biased(sums.y, a.up_bias, tile, row), a.slope, a.limit, a.offset) : first);
}

int pairs_of_rows() { return kGated ? a.w.rows : ceil_div(a.w.rows, 2); }
Address part_at(int batch, int split, int token, int pair) {
  return a.parts + 8 * ((Index(batch * a.splits + split) * a.tokens + token) * pairs_of_rows() + pair);
}

// As `finish`, for a tile that may have only a split of the columns.
void hand_in(Tile tile, int token, int i, vec2 sums) {
  const int pair = tile.first_row + i >> 1;
  if (a.splits == 1) {
    finish(tile, token, i, sums);
  } else if (pair < pairs_of_rows()) {
    U32x2(part_at(tile.batch, tile.split, token, pair)).at = floatBitsToUint(sums);
  }
}
