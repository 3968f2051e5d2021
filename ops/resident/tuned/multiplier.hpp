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

template <class Feed>
FERRY_DEVICE void multiply_spans(const Product& p, const Item& item, const Chunk& chunk, Feed& feed) {
  auto& shared = ProductShared::get();
  typename Feed::SpanReader reader{feed, p, item};
  const int gated = agreed(p.gated), bands = agreed(item.bands), band_rows = agreed(p.band_rows),
            rows = agreed(item.rows);
#pragma unroll 1
  for (int slot = 0, slots = agreed(chunk.slots); slot < slots; ++slot) {
    const int along = chunk.first + slot, term = p.by_pieces.into(along), piece = along - term * p.pieces;
    tuned::spans::Walker<true> walker{p.spans, piece, shared.x, slot * p.across, shared.spans.sums, gated, along == 0};
#pragma unroll 1
    for (int band = 0; band < bands; ++band) {
      const int top = (band >> gated) * band_rows;
      reader.give_back(walker.add_band(reader.take(p, item, term, piece, band), top, lesser(band_rows, rows - top),
                                       band & gated, shared.spans.grid));
    }
    walker.keep();
  }
}

/// Gives the thread's squares of x. After a failure, waves that copy go on, so their slots must still be taken.
template <class Feed, class Place>
FERRY_DEVICE float multiply_chunks(const Product& first, const Item& item, Chunk chunk, Output& output, Feed& feed,
                                   Place& place) {
  const auto p = [&]() -> const Product& { return place.again(first); };
  const auto multiply_chunk = [&](bool may_have_spans) __attribute__((always_inline)) {
    if (chunk.opens() && wave_index() * kWaveWidth < item.rows << p().tile_shift && !place.stopped)
      output = {p(), item, int(threadIdx.x)};
    const int shift = uniform(p().width_shift);
    if (may_have_spans && uniform(p().spans.groups) > 0) return multiply_spans(p(), item, chunk, feed);
    // What followed from these would be held through the loop of spans, and spill on CDNA.
    Item own = item;
    if constexpr (!Feed::kRunsAhead) own.bands = uniform(anew(item.bands)), own.tokens = uniform(anew(item.tokens));
    if (shift == 0) Slices<0, Feed>::multiply(p(), own, chunk, feed);
    if (shift == 1) Slices<1, Feed>::multiply(p(), own, chunk, feed);
    if (shift == 2) Slices<2, Feed>::multiply(p(), own, chunk, feed);
  };
  float squares = 0;
  // With x in a mirror, the flags are those of older stages. So both are asked for at once.
  const Word seen = place.glance();
  const bool is_mirrored = place.stage().inputs[0].words;
  if (!is_mirrored) place.settle(seen);
  // The loop of spans is long, and has no registers for a chunk of x that waits.
  if (is_mirrored || first.parts > 0 || first.spans.groups > 0) {
#pragma unroll 1
    for (;; barrier()) {
      if (is_mirrored && !place.stopped) {
        squares = MirroredInput::stage(p(), item, chunk, place);
      } else if (p().parts > 0 && !place.stopped) {
        stage_merged(p(), item);
      } else if (!place.stopped) {
        HeldInput held{p(), item};
        held.load(p(), chunk);
        squares += held.store(p(), chunk);
      }
      place.settle(seen);
      if (!place.stopped || Feed::kRunsAhead) multiply_chunk(true);
      if (is_mirrored) return squares;
      chunk.next(p());
      if (chunk.slots == 0) return squares;
    }
  }
  if (place.stopped && !Feed::kRunsAhead) return 0;
  HeldInput held{p(), item};
  held.load(p(), chunk);
#pragma unroll 1
  for (;; barrier()) {
    squares += held.store(p(), chunk);
    barrier();
    Chunk following = chunk;
    following.next(p());
    if (following.slots > 0) held.load(p(), following);
    multiply_chunk(false);
    if (following.slots == 0) return squares;
    chunk = following;
  }
}

template <class Feed, class Place>
FERRY_DEVICE void multiply(const Product& first, const Item& item, const Chunk& chunk, Feed& feed, Place& place) {
  const auto p = [&]() -> const Product& { return place.again(first); };
  auto& shared = ProductShared::get();
  if (threadIdx.x < 32) shared.zeros[threadIdx.x] = {};
  if (uniform(p().spans.groups) > 0) tuned::spans::copy_grid(p().spans.type, shared.spans.grid, kThreads);
  Output output;
  float squares = multiply_chunks(first, item, chunk, output, feed, place);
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
