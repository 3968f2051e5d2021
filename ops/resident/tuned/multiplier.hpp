// The resident product's body. Waves share an item and meet once, at its end, so a few rows keep all of them busy, and
// no other workgroup has a part of those rows' sums. The norm before it and the residual after it then need no stages
// of their own.
//
// All of this runs nine times a layer between other bodies, so it is kept small enough for the instruction cache.
#pragma once

#include "ops/resident/tuned/inputs.hpp"
#include "ops/resident/tuned/merged_input.hpp"
#include "ops/resident/tuned/output.hpp"
#include "ops/resident/tuned/slices.hpp"

namespace ferry::resident {

template <class Feed, class Place>
FERRY_DEVICE void multiply(const Product& first, int index, Feed& feed, Place& place) {
  const auto p = [&]() -> const Product& { return place.again(first); };
  auto& shared = ProductShared::get();
  const Item item{first, index};
  float squares = 0;
  Output output;
  if (threadIdx.x < 32) shared.zeros[threadIdx.x] = {};
#pragma unroll 1
  for (Chunk chunk{first}; chunk.slots > 0; chunk.next(p())) {
    Inputs inputs{p(), item, chunk};
    if (!chunk.opens()) barrier();
    // With x in a mirror, the flags are those of older stages. So both are asked for at once.
    const Word seen = place.glance();
    if (!place.stage().inputs[0].words) place.settle(seen);
    if (!place.stopped) p().parts > 0 ? stage_merged(p(), item) : inputs.stage(p(), squares, place);
    place.settle(seen);
    // Waves that copy go on after a failure, so their slots must still be taken.
    if (place.stopped && !Feed::kRunsAhead) return;
    if (chunk.opens() && !place.stopped) output = {p(), item, int(threadIdx.x)};
    const int shift = uniform(p().width_shift);
    if (shift == 0) Slices<0, Feed>::multiply(p(), item, chunk, feed);
    if (shift == 1) Slices<1, Feed>::multiply(p(), item, chunk, feed);
    if (shift == 2) Slices<2, Feed>::multiply(p(), item, chunk, feed);
  }
  if (p().gain) {
    squares = wave_sum(squares);
    const bool own = lane() == (wave_index() & ((1 << p().tile_shift) - 1));
    if (lane() < kMostTile) shared.squares[lane()][wave_index()] = own ? squares : 0;
  }
  barrier();
  if (place.stopped) return;
  const int outputs = uniform(item.rows << p().tile_shift) - wave_index() * kWaveWidth;
#pragma unroll 1
  for (int done = 0; done < outputs; done += kThreads) {
    if (done > 0) output = {p(), item, done + int(threadIdx.x)};
    output.write(p(), item, place);
  }
  if (p().sharing != Sharing::none) place.settle(0);
}

}  // namespace ferry::resident
