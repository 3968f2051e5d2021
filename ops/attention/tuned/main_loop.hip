// The main loop of MLA on tile.hpp. Its twins are in hopper/ and cdna/.
//
// Keys are gathered into shared memory a tile at a time, and serve both products from there. Neither the queries nor
// the sums of 16 rows would leave a wave enough registers, so two or four waves share those rows: each scores a part of
// the width, they exchange and add their scores, and each sums a part of the values.
#include "ops/attention/tuned/running.hpp"

namespace ferry::tuned::attention {
namespace {

constexpr int kOwnWidth = kWidth / kSharers, kOwnRank = kRank / kSharers, kDepthSteps = kOwnWidth / kStripColumns;

struct Exchange {
  Plan<kThreads> plan;
  Sums scores[kWaves][kKeyStrips][kWaveWidth];
};

constexpr int kMostStages =
    lesser(int((kTarget.shared_bytes - sizeof(Exchange)) / sizeof(KeyTile)), kTarget.copy_stages);

template <bool kFp8>
struct Shared {
  static constexpr int kStages = kFp8 ? 1 : kMostStages;
  using Gather =
      std::conditional_t<(kStages > 1), CopiedKeys<kStages>, HeldKeys<std::conditional_t<kFp8, Fp8Rows, Bf16Rows>>>;

  Exchange exchange;
  KeyTile tiles[kStages];
};

FERRY_DEVICE void score_part(const Fragment (&queries)[kDepthSteps], const bf16* keys, Sums (&scores)[kKeyStrips]) {
#pragma unroll
  for (int d = 0; d < kDepthSteps; ++d)
    multiply_add_each<kKeyStrips>(scores, queries[d], [&](int t) {
      return load_strip(keys + t * kLines * kRowStride + kStripColumns * d, kRowStride);
    });
}

// In pairs, so that all sharers get the same bits.
FERRY_DEVICE Sums whole_scores(const Exchange& exchange, int strip, Sums own) {
  const auto of = [&](int other) { return exchange.scores[wave_index() ^ other][strip][lane()]; };
  const auto plus = [](Sums a, const Sums& b) {
#pragma unroll
    for (int r = 0; r < kSums; ++r) a.value[r] += b.value[r];
    return a;
  };
  return kSharers == 2 ? plus(own, of(1)) : plus(plus(own, of(1)), plus(of(2), of(3)));
}

template <bool kFp8>
FERRY_DEVICE void attend_piece(const Attend& p, Shared<kFp8>& shared, const Piece& piece) {
  typename Shared<kFp8>::Gather gather{p, piece, shared.tiles};

  // A wave with no rows only helps to copy. Rows past the last repeat it.
  const int wave = wave_index(), part = wave % kSharers, first_row = wave / kSharers * 16;
  const bool working = first_row < piece.rows;
  Fragment queries[kDepthSteps];
  int left[kStrips];  // keys that a row still sees, from this lane's first column on
#pragma unroll
  for (int s = 0; s < kStrips; ++s) {
    const int row = lesser(first_row + s * kLines + line(), piece.rows - 1);
    const bf16* query = piece.queries(reread(p)) + row * kWidth + part * kOwnWidth;
    left[s] = piece.limit(reread(p), row) - piece.begin - sum_column(0);
#pragma unroll
    for (int i = 0; i < 4 * kDepthSteps; ++i)
      queries[i / 4].strip[s].word[i % 4] =
          *reinterpret_cast<const Word*>(query + i / 4 * kStripColumns + strip_column(i % 4));
  }

  gather.await();  // on AMD's GPUs for the queries too: a wait for them within the loop would drain each prefetch
  Running<kOwnRank> running;
#pragma unroll 1
  for (int t = 0; t < piece.tiles; ++t) {
    const KeyTile& tile = gather.next(shared.tiles, t);
    Sums scores[kKeyStrips] = {};
    if (working) {
      score_part(queries, tile.keys[0] + part * kOwnWidth, scores);
#pragma unroll
      for (int j = 0; j < kKeyStrips; ++j) shared.exchange.scores[wave][j][lane()] = scores[j];
    }
    barrier();
    if (!working) continue;
#pragma unroll
    for (int j = 0; j < kKeyStrips; ++j) {
      const Sums whole = whole_scores(shared.exchange, j, scores[j]);
#pragma unroll
      for (int r = 0; r < kSums; ++r) {
        const float score = whole.value[r] * p.scale + tile.bias[j * kLines + sum_column(r)];
        scores[j].value[r] = j * kLines + sum_offset(r) < left[sum_strip(r)] ? score : -kInfinity;
      }
    }
#pragma unroll
    for (int& keys : left) keys -= kKeys;
    running.weigh(scores);
    running.add(scores, tile.keys[0] + part * kOwnRank);
  }
  if (working) running.write(piece.results(reread(p)), first_row, piece.rows, part);
}

template <bool kFp8>
__global__ __launch_bounds__(kThreads, 1) void mla_attend(Attend p) {
  auto& shared = dynamic_shared<Shared<kFp8>>();
  Share<kKeys, kThreads> share{p, shared.exchange.plan};
  for (Piece piece; share.next(reread(p), piece); barrier()) attend_piece(p, shared, piece);
}

}  // namespace

int keys_a_tile(const Pass&, bool) { return kKeys; }

void launch_main_loop(Pass& pass, const Attend& p, bool fp8) {
  const auto bytes = int(fp8 ? sizeof(Shared<true>) : sizeof(Shared<false>));
  pass.launch("mla", fp8 ? mla_attend<true> : mla_attend<false>, {Index{p.workers} * p.row_blocks, kThreads, bytes}, p);
}

}  // namespace ferry::tuned::attention
