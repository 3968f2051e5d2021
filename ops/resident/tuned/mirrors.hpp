// Values that carry their own tags: in mirrors, and in the mailboxes of other ranks.
#pragma once

#include "offload/arch/tile.hpp"
#include "ops/resident/kernels.hpp"

namespace ferry::resident {

using namespace tile;

/// In the upper half of a word. It is never 0, which is what a new mirror holds.
FERRY_DEVICE Word tag_of(Word era, int stage) { return ((era + 1) << kStageBits | Word(stage)) << 16; }

FERRY_DEVICE std::uint64_t with_tag(float value, Word tag) { return std::uint64_t{tag} << 32 | bits_of(value); }

/// Four bf16 of a mirror, from a boundary of 16 bytes on.
FERRY_DEVICE void store_four(Word* words, const Dual& values, Word tag) {
  const auto [low, high] = values.word;
  store_tagged(reinterpret_cast<Quad*>(words),
               {{(low & 0xFFFF) | tag, low >> 16 | tag, (high & 0xFFFF) | tag, high >> 16 | tag}});
}

struct Awaited {
  const Word* words;
  Word tag;
};

/// For a whole wave: waits for each of a lane's fours, which is `awaited(i)`.
template <int kCount, class Which, class Place>
FERRY_DEVICE void await_fours(Dual (&fours)[kCount], Which awaited, const Place& place) {
  Quad held[kCount];
  place.until([&] {
#pragma unroll
    for (int i = 0; i < kCount; ++i) held[i] = load_tagged(reinterpret_cast<const Quad*>(awaited(i).words));
    Word differences[2] = {};
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) differences[i % 2] |= held[i / 4].word[i % 4] ^ awaited(i / 4).tag;
    return (differences[0] | differences[1]) <= 0xFFFF;
  });
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    fours[i] = {{low_halves(held[i].word[0], held[i].word[1]), low_halves(held[i].word[2], held[i].word[3])}};
}

/// For a whole wave. Each lane that `takes_part` gives all ranks its `value`, and gets theirs. Those past the last rank
/// are 0. `number` counts the exchanges of a step from 1. False if some have not come.
template <class Place>
FERRY_DEVICE bool exchange(float (&values)[kMostRanks], float value, bool takes_part, Word token, Word entry,
                           Word number, const Place& place) {
  const Peers& peers = reread(place.call).peers;
  const Word count = peers.before + (place.epoch - 1) * peers.each + number, tag = count | 1U << 31;
  const Word at = count % 2 * peers.ranks * peers.part + token * peers.row + entry;
#pragma unroll
  for (int r = 0; r < kMostRanks; ++r)
    if (takes_part && r < peers.ranks) store_tagged(peers.parts[r] + at, with_tag(value, tag));
  if (peers.latency > 0) {
    const Word sent = nanoseconds(), latency = (sent + count) * 0x9E3779B1 >> 16 & peers.spared ? 0 : peers.latency;
    while (nanoseconds() - sent < latency) continue;
  }
  return place.until(
      [&] {
        const Peers& again = reread(place.call).peers;
        std::uint64_t entries[kMostRanks];
#pragma unroll
        for (int r = 0; r < kMostRanks; ++r)
          entries[r] =
              takes_part && r < again.ranks ? load_tagged(again.own + (at + r * again.part)) : with_tag(0, tag);
        Word differences = 0;
#pragma unroll
        for (int r = 0; r < kMostRanks; ++r)
          differences |= Word(entries[r] >> 32) ^ tag, values[r] = float_of(Word(entries[r]));
        return differences == 0;
      },
      true);
}

}  // namespace ferry::resident
