// Tokens in tiles. A tile's tokens share one matrix of a stack, and one pass over it.
#pragma once

#include "offload/arch/tile.hpp"

namespace ferry::tuned {

/// A tile, and kCount of its tokens.
template <int kCount>
struct Tile {
  int group;  // its matrix, which may lie outside the stack
  int members;
  int tokens[kCount];  // those at places from `members` on mean nothing
};

/// In one of three forms: `list`, `groups`, or else each matrix takes all `tokens` of its batch, in order.
struct Tiles {
  /// Of a record in `list`.
  static constexpr int kGroup = 0, kMembers = 1, kTokens = 2;

  constexpr bool sorted() const { return list || groups; }
  FERRY_DEVICE int count() const { return list ? tile::uniform(list[0]) : most; }

  /// Tile t, with the tokens at `place` and at every `step` from there. No load depends on another.
  template <int kCount>
  FERRY_DEVICE Tile<kCount> find(Word t, int place, int step = 0) const {
    Tile<kCount> tile;
    if (list) {
      tile = {record(t)[kGroup], record(t)[kMembers]};
#pragma unroll
      for (int i = 0; i < kCount; ++i) tile.tokens[i] = record(t)[kTokens + lesser(place + i * step, size - 1)];
    } else {
      const int batch = int(t / Word(in_batch)), first = groups ? batch : (int(t) - batch * in_batch) * size;
      tile = {groups ? groups[t] : batch, groups ? 1 : lesser(size, tokens - first)};
#pragma unroll
      for (int i = 0; i < kCount; ++i) tile.tokens[i] = first + place + i * step;
    }
    return tile;
  }

  constexpr std::int32_t* record(Index t) const { return list + 1 + t * (kTokens + size); }

  std::int32_t* list;          // the number of tiles, then a record for each
  const std::int32_t* groups;  // of each token, which is a tile by itself
  int size;                    // the most tokens in a tile
  int most;                    // a bound on the number of tiles that the host knows
  int tokens, in_batch;        // of one batch: its tokens and its tiles
};

}  // namespace ferry::tuned
