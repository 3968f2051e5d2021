// What the loops of a product share: which rows and tokens a workgroup has, and the epilogue.
#include "offload/vulkan/functions.glsl"
#include "ops/common/vulkan/glu.glsl"
#include "ops/common/vulkan/weights.glsl"
#include "ops/linear/vulkan/arguments.h"

FERRY_ARGUMENTS(ProductArguments)

layout(constant_id = 14) const bool kGated = false;
layout(constant_id = 15) const int kXType = 0;
layout(constant_id = 16) const int kTokens = 64;  // of a tile

struct Tile {
  int batch, split, matrix, first_row;
  int first, count;  // of its tokens
  int begin, end;    // of its pieces of 32 columns; none if the matrix does not exist
};

// Tiles that read the same weights are neighbours. Only those that may be sorted may have split columns.
Tile find_tile(int rows, bool is_sorted) {
  const uint rest = workgroup() / a.token_tiles;
  const int across = int(workgroup() - rest * a.token_tiles), splits = is_sorted ? a.splits : 1;
  const int batch = int(rest / a.row_tiles / splits), split = int(rest / a.row_tiles % splits);
  Tile tile = Tile(batch, split, batch, int(rest % a.row_tiles) * rows, across * kTokens,
                   min(kTokens, a.tokens - across * kTokens), 0, 0);
  const Index entry = is_sorted ? a.tokens + 3 * Index(across) : across;
  tile.matrix = integer_or(a.groups, entry, batch);
  if (is_sorted)
    tile.first = integer_or(a.groups, entry + 1, tile.first), tile.count = integer_or(a.groups, entry + 2, tile.count);
  const int pieces = uint(tile.matrix) < uint(a.w.count) ? ceil_div(a.w.columns, 32) : 0;
  const int each = 2 * ceil_div(pieces, 2 * splits);
  tile.begin = split * each, tile.end = min(tile.begin + each, pieces);
  return tile;
}

// Past the end of a tile, its last token and the last row stand in, so that no load has a condition.
int token_at(Tile tile, int i, bool is_sorted) {
  const int place = tile.first + min(i, tile.count - 1);
  return is_sorted ? integer_or(a.groups, place, place) : place;
}
Address x_of(Tile tile, int token) { return a.x + tile.batch * a.x_batch + token / a.fan_out * a.x_row; }
Row row_at(Tile tile, int i) {
  const int row = tile.first_row + i;
  Stored w = a.w;
  if (kGated && (row & 1) != 0) w.values = a.up_values, w.scales = a.up_scales;
  return row_of(w, tile.matrix, min(kGated ? row >> 1 : row, w.rows - 1));
}

float biased(float sum, Address biases, Tile tile, int row) {
  return biases != 0 && uint(tile.matrix) < uint(a.w.count)
             ? sum + F32(biases + tile.matrix * a.bias_matrix + row * a.bias_row).at
             : sum;
}

// Of the tile's rows i and i + 1, for an even i.
void finish(Tile tile, int token, int i, vec2 sums) {
  const int row = kGated ? tile.first_row + i >> 1 : tile.first_row + i;
  if (row >= a.w.rows) return;
  const Address to = a.to + tile.batch * a.to_batch + token * a.to_row + uint(row) * size_of(a.to_type);
  const float first = biased(sums.x, a.bias, tile, row);
  write_activation(a.to_type, to,
                   kGated ? glu(first, biased(sums.y, a.up_bias, tile, row), a.slope, a.limit, a.offset) : first);
  if (!kGated && row + 1 < a.w.rows)
    write_activation(a.to_type, to + size_of(a.to_type), biased(sums.y, a.bias, tile, row + 1));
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
