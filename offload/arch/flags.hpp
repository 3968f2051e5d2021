// Flags in device memory, by which workgroups hand data to one another within a launch.
//
// All threads of a workgroup call each function together. One thread makes the release or the acquire for all, since on
// CDNA those write back or invalidate a whole cache. `verdict` is a word of shared memory that nothing else uses.
#pragma once

#include "offload/arch/tile.hpp"

namespace ferry::tile {

FERRY_DEVICE Word share_verdict(const Word& verdict) {
  barrier();
  return Word(agreed(int(verdict)));
}

/// The flags of an array that is written once in each epoch, the first being 1. Each counts what has been published of
/// one block over all epochs, modulo 2^32, and so is never reset. Tiles may be cut in any way, whatever the blocks.
/// No element may be written for an epoch before all readers have finished with the one before.
struct Flags {
  FERRY_DEVICE bool complete(Word index, Word epoch) const {
    return std::int32_t(flag_load(counts + index) - epoch * lesser(block, size - index * block)) >= 0;
  }

  Word* counts;
  Word size, block;  // in elements
};

/// Whoever awaits some of these elements then sees this workgroup's earlier stores. The thread `by` waits for those.
FERRY_DEVICE void publish(const Flags& flags, Word first, Word count, Word by = 0) {
  finish_stores();
  barrier();
  if (threadIdx.x != by) return;
  release();
  for (Word index = first / flags.block, end = first + count; first < end; ++index) {
    const Word part = lesser((index + 1) * flags.block, end) - first;
    flag_add(flags.counts + index, part);
    first += part;
  }
}

/// One wave calls `look()`, which gives the same in all lanes, until that is not 0 or `polls` looks are spent. Gives
/// the last answer. What the flags that it read had published can then be read. A barrier must have followed the last
/// use of `verdict`.
template <class Look>
FERRY_DEVICE Word poll(Word polls, Word& verdict, Look look) {
  if (agreed(wave_index()) == 0) {
    Word answer = 0;
#pragma unroll 1
    for (; polls > 0 && (answer = look()) == 0; --polls) pause();
    acquire();
    if (lane() == 0) verdict = answer;
  }
  return share_verdict(verdict);
}

/// Waits for the blocks that hold these elements. False if they have not come after `polls` looks.
FERRY_DEVICE bool await(const Flags& flags, Word first, Word count, Word epoch, Word polls, Word& verdict) {
  barrier();
  return poll(polls, verdict, [&] {
    bool complete = true;
    for (Word index = first / flags.block + lane(); index * flags.block < first + count; index += kWaveWidth)
      complete &= flags.complete(index, epoch);
    return Word{ballot(!complete) == 0};
  });
}

/// Waits for any of the first 32 blocks that has a bit in `wanted`. Gives the bits of those that have come, or 0.
FERRY_DEVICE Word await_any(const Flags& flags, Word wanted, Word epoch, Word polls, Word& verdict) {
  barrier();
  return poll(polls, verdict,
              [&] { return Word(ballot(lane() < 32 && (wanted >> lane() & 1) && flags.complete(lane(), epoch))); });
}

/// True in the last of `arrivals` workgroups, which then sees the earlier stores of all. The counter starts and ends at
/// 0; nobody polls it, so resetting it races with no one.
FERRY_DEVICE bool arrive_last(Word* counter, Word arrivals, Word& verdict) {
  finish_stores();
  barrier();
  if (threadIdx.x == 0) {
    release();
    const bool last = flag_add(counter, 1) == arrivals - 1;
    if (last) {
      acquire();
      flag_store(counter, 0);
    }
    verdict = last;
  }
  return share_verdict(verdict);
}

}  // namespace ferry::tile
