// What the kernels of tuned MLA are given.
#pragma once

#include "ops/attention/kernels.hpp"

namespace ferry::tuned::attention {

using packed::kRank, packed::kWidth;

constexpr float kLog2e = 1.44269504f, kLn2 = 0.693147181f;

/// Of the unit that a worker takes over from the one before; with no pieces if there is none. Piece i is in the slot
/// 2 * (worker + i), or the one after it for i = 0.
struct alignas(16) Split {
  int token, rows, worker, pieces;
};

/// Results [rows, rank] and [rows]. `lse` may be null.
struct Results {
  bf16* out;
  float* lse;
};

/// The pages that a KeyWalk goes through. A list of slots is a table of pages of one key.
struct WalkedPages {
  WalkedPages() = default;
  WalkedPages(const Paging& paging, std::uint32_t keys)
      : page_size(paging.listed ? 1 : paging.page_size),
        pages(paging.listed ? paging.pages * paging.page_size : paging.pages),
        page_step(keys / page_size),
        offset_step(keys % page_size) {}
  std::uint32_t page_size, pages, page_step, offset_step;  // the steps make a tile
};

/// Where the keys lie. A row of bf16 ends with the entries that meet the rotary part of q. If it is only kRank wide,
/// they are also its last values, and meet zeros.
struct Caches {
  Caches() = default;
  explicit Caches(const MlaCall& call)
      : first(static_cast<const std::byte*>(call.cache.data())),
        border(call.second ? int(call.cache.extent(0) * call.cache.extent(1)) : INT32_MAX),
        row_bytes(std::uint32_t(call.cache.extent(2) * size_of(call.cache.type()))),
        gap(Index(std::uintptr_t(call.second.data()) - std::uintptr_t(first)) - Index{row_bytes} * border) {}

  template <int kBytes>
  constexpr const std::byte* row(int slot) const {
    if (kBytes == packed::kLatentBytes) return first + std::uint64_t{std::uint32_t(slot)} * kBytes;
    return first + (std::uint64_t{std::uint32_t(slot)} * row_bytes + (slot < border ? 0 : gap));
  }
  constexpr int rotary_quad() const { return int(row_bytes / 16) - 8; }

  const std::byte* first;
  int border;  // the first slot of the second
  std::uint32_t row_bytes;
  Index gap;  // from where that would be in the first
};

struct Attend {
  const bf16* q;
  const std::byte* zeros;
  Caches caches;
  Paging paging;
  WalkedPages walk;
  float scale;  // times log2(e)
  int tokens, heads, group, row_blocks, workers;
  int least_shift;       // a worker has at least 2^this tiles
  int charge;            // what starting a unit costs, in tiles
  Results whole, parts;  // the latter [2 * workers, group * heads, ...]
  Split* splits;         // [workers], or null if no unit can be cut
};

struct Merge {
  const bf16* parts;
  const float* part_lse;
  Results results;
  const Split* splits;  // a job for each worker; or else for each token, which has `count` parts
  Index part_rows;      // from one part, or slot, to the next
  int heads, rank, count, blocks_a_job;
};

/// Of the narrow loop: an item's heads, and the keys of a tile.
constexpr int kNarrowHeads = 16, kNarrowKeys = 32;

/// For the narrow loop, where `workers` share each token's keys and `row_blocks` its heads. With more than one worker,
/// `parts` is [workers, tokens, heads, ...].
inline Attend describe_narrow(const MlaCall& call, Index compute_units, const void* zeros, Carver& carver) {
  const Index tokens = call.q.extent(0), heads = call.q.extent(1), row_blocks = ceil_div(heads, kNarrowHeads);
  const Index tiles = greater<Index>(ceil_div(call.paging.most_keys(), kNarrowKeys), 1);
  const Index workers = ceil_div(tiles, ceil_div(tiles, greater<Index>(compute_units / (tokens * row_blocks), 1)));
  const Results whole{static_cast<bf16*>(call.out.data()), static_cast<float*>(call.lse.data())};
  const Index rows = workers * tokens * heads;
  return {.q = static_cast<const bf16*>(call.q.data()),
          .zeros = static_cast<const std::byte*>(zeros),
          .caches = Caches{call},
          .paging = call.paging,
          .walk = {call.paging, kNarrowKeys},
          .scale = call.scale * kLog2e,
          .tokens = int(tokens),
          .heads = int(heads),
          .row_blocks = int(row_blocks),
          .workers = int(workers),
          .whole = whole,
          .parts = workers > 1 ? Results{carver.take<bf16>(rows * kRank), carver.take<float>(rows)} : whole};
}

/// What follows the narrow loop, if it has more than one worker.
inline Merge merge_of(const Attend& p) {
  return {p.parts.out, p.parts.lse, p.whole, nullptr, Index{p.tokens} * p.heads, p.heads, kRank, p.workers};
}

}  // namespace ferry::tuned::attention
