// The stages of ordinary attention. Each does what it can before it waits.
#pragma once

#include "ops/attention/tuned/head_walker.hpp"
#include "ops/attention/tuned/row_wave.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

using HeadRecords = tuned::heads::Record[kMostHeads][kWaves];

/// Each wave has one of the tokens' blocks.
template <class Place>
FERRY_DEVICE void write_any_rows(const Rows& p, Word item, Place& place) {
  const auto wave = [item] { return item * kWaves + wave_index(); };
  const Word token = lesser<Word>(wave() / Word(p.waves), p.tokens.count - 1);
  RowBlock<tuned::TunedWave>::run(p.job, p.tokens, token, int(wave() % Word(p.waves)), p.rounds, lane(), [&] {
    place.settle(place.glance());
    const Rows& again = place.again(p);
    return wave() < again.tokens.count * again.waves && !place.stopped;
  });
}

/// Writes the records of one split.
template <class Place>
FERRY_DEVICE void attend_heads(const tuned::heads::Job& given, Word item, Place& place) {
  using namespace tuned::heads;
  const Piece piece = tuned::heads::Item{given, item}.next<kWalkedKeys>(given);
  if (const int key = piece.begin + int(threadIdx.x); key < piece.end)
    prefetch_key(given, piece, piece.slot(given, key));
  place.settle(place.glance());
  if (place.stopped) return;
  auto& records = dynamic_shared<HeadRecords>();
  Walker<kMostWidth, kWaves, true> walker{place.again(given), piece};
  walker.run();
  walker.leave(records);
  barrier();
  const Job& p = place.again(given);
  const int column = int(threadIdx.x % (kMostWidth / 2) * 2);
#pragma unroll 1
  for (int row = int(threadIdx.x / (kMostWidth / 2)); row < piece.rows && column < p.values;
       row += 2 * kThreads / kMostWidth)
    Pair::of<kWaves>(records[row], kWaves, column).write_record(record_of(p, piece, piece.row(p, row)), column);
}

/// Two waves have a row. `out` is contiguous.
template <class Place>
FERRY_DEVICE void join_heads(const tuned::heads::Job& p, Word item, const Place& place) {
  using namespace tuned::heads;
  const int row = int(item) * kJoinedRows + wave_index() / 2, column = wave_index() % 2 * 64 + 2 * lane();
  if (row >= p.queries * p.heads || lane() >= 32 || column >= p.values) return;
  const Pair whole = Pair::of<kTarget.scalar_loads ? 8 : 16>(p.records + row * p.splits, p.splits, column);
  const Word pair = pack_bf16(whole.first * whole.factor(p), whole.second * whole.factor(p));
  const int at = row * p.values + column;
  if (Word* mirror = place.stage().mirror)
    store_tagged(mirror + at, (pair & 0xFFFF) | place.tag()), store_tagged(mirror + at + 1, pair >> 16 | place.tag());
  reinterpret_cast<Word*>(p.out.data)[at / 2] = pair;
}

}  // namespace ferry::resident
