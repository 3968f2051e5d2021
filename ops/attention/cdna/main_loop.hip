// The main loop of MLA on CDNA, whose waves have the registers for 16 whole queries. Its twin is tuned/main_loop.hip.
//
// A wave scores those against half of a tile's keys, and leaves their weights in shared memory. It then sums an eighth
// of the values for all rows. So no softmax is worked out twice, and no value is turned over twice.
#include "ops/attention/tuned/running.hpp"

namespace ferry::tuned::attention {
namespace {

constexpr int kDepthSteps = kWidth / kStripColumns, kFragments = kRows / 16, kOwnRank = kRank / kWaves;
static_assert(kKeyStrips == 2 && kStrips == 1 && kWaves == kKeyStrips * kFragments);

// Of a step. It takes two of packed keys to put enough bytes in flight for the fastest memory.
constexpr int tiles_a_step(bool fp8) { return fp8 && kTarget.shared_bytes > 3 * sizeof(KeyTile) ? 2 : 1; }

template <int kTiles>
struct Shared {
  Plan<kThreads> plan;
  KeyTile tiles[kTiles];
  Fragment weights[kTiles][kFragments][kWaveWidth];
  Four shrinks[kLines];  // of each fragment's sums
  float peaks[kWaves][kLines], masses[kWaves][kWaveWidth];
};

// A wave's 16 rows against its strips of keys.
template <int kTiles>
class Scorer {
 public:
  // Rows past the last repeat it.
  FERRY_DEVICE Scorer(const Attend& p, const Piece& piece) {
    const int row = lesser(fragment() * 16 + line(), piece.rows - 1);
    left_ = piece.limit(p, row) - piece.begin - strip() * kLines - sum_column(0);
#pragma unroll
    for (int d = 0; d < kDepthSteps; ++d)
      queries_[d].strip[0] = load_quad(piece.queries(p) + row * kWidth + d * kStripColumns + strip_column(0));
  }

  static FERRY_DEVICE int fragment() { return wave_index() / kKeyStrips; }

  FERRY_DEVICE void score(float scale, Shared<kTiles>& shared) {
    peak_ = largest_;
#pragma unroll
    for (int t = 0; t < kTiles; ++t, left_ -= kKeys) {
      const KeyTile& tile = shared.tiles[t];
      const bf16* keys = tile.keys[strip() * kLines];
      Sums sums = {};
#pragma unroll
      for (int d = 0; d < kDepthSteps; ++d)
        multiply_add(sums, queries_[d], load_strip(keys + kStripColumns * d, kRowStride));
#pragma unroll
      for (int r = 0; r < kSums; ++r) {
        const float score = sums.value[r] * scale + tile.bias[strip() * kLines + sum_column(r)];
        scores_[t].value[r] = r < left_ ? score : -kInfinity;
        peak_ = fmaxf(peak_, scores_[t].value[r]);
      }
    }
    peak_ = line_max(peak_);
    if (line_lane() == 0) shared.peaks[wave_index()][line()] = peak_;
  }

  // After a barrier.
  FERRY_DEVICE void weigh(Shared<kTiles>& shared) {
    const float peak = fmaxf(peak_, shared.peaks[wave_index() ^ 1][line()]);
    const float shrink = peak > largest_ ? quick_exp2(largest_ - peak) : 1, base = peak == -kInfinity ? 0 : peak;
    largest_ = peak, mass_ *= shrink;
    if (strip() == 0 && line_lane() == 0) shared.shrinks[line()].value[fragment()] = shrink;
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      float* terms = scores_[t].value;
#pragma unroll
      for (int r = 0; r < kSums; ++r) mass_ += terms[r] = quick_exp2(terms[r] - base);
      reinterpret_cast<Dual*>(&shared.weights[t][fragment()][lane()])[strip()] = {
          {pack_bf16(terms[0], terms[1]), pack_bf16(terms[2], terms[3])}};
    }
  }

  FERRY_DEVICE void leave(Shared<kTiles>& shared) const {
    shared.masses[wave_index()][lane()] = mass_;
    if (line_lane() == 0) shared.peaks[wave_index()][line()] = largest_;
  }

 private:
  static FERRY_DEVICE int strip() { return wave_index() % kKeyStrips; }

  Fragment queries_[kDepthSteps];
  Sums scores_[kTiles] = {};
  float largest_ = -kInfinity, peak_ = 0, mass_ = 0;
  int left_;  // keys that the row still sees, from this lane's first on
};

using Outputs = Running<kOwnRank>[kFragments];

template <int kTiles>
FERRY_DEVICE void add_values(const Shared<kTiles>& shared, int rows, Outputs& outputs) {
  const Four& shrinks = shared.shrinks[line()];
#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
    if (16 * f >= rows || !ballot(shrinks.value[f] != 1)) continue;
#pragma unroll
    for (Sums& sums : outputs[f].sums) sums = times(sums, shrinks.value[f]);
  }
#pragma unroll
  for (int t = 0; t < kTiles; ++t) {
    Quad columns[4];
    load_transposed(shared.tiles[t].keys[0] + wave_index() * kOwnRank, kRowStride, columns);
#pragma unroll
    for (int f = 0; f < kFragments; ++f)
      if (f == 0 || 16 * f < rows) multiply_add(outputs[f].sums, shared.weights[t][f][lane()], columns);
  }
}

template <class Format, int kTiles>
FERRY_DEVICE void attend_piece(const Attend& p, Shared<kTiles>& shared, const Piece& piece) {
  HeldKeys<Format, kTiles> first{p, piece, nullptr}, second{p, piece, nullptr, kKeys};
  Scorer<kTiles> scorer{reread(p), piece};
  const bool scores = scorer.fragment() * 16 < piece.rows;
  first.await();  // for the queries too: a wait for them within the loop would drain each prefetch
  Outputs outputs;
#pragma unroll 1
  for (int t = 0; t < piece.tiles; ++t) {
    barrier();
    first.store(shared.tiles[0]);
    if constexpr (kTiles > 1) second.store(shared.tiles[1]);
    barrier();
    first.fetch();
    if constexpr (kTiles > 1) second.fetch();
    if (scores) scorer.score(p.scale, shared);
    barrier();
    if (scores) scorer.weigh(shared);
    barrier();
    add_values(shared, piece.rows, outputs);
  }
  scorer.leave(shared);
  barrier();
#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
    outputs[f].largest[0] = shared.peaks[2 * f][line()];
    outputs[f].mass[0] = shared.masses[2 * f][lane()] + shared.masses[2 * f + 1][lane()];
    outputs[f].write(piece.results(reread(p)), 16 * f, piece.rows, wave_index());
  }
}

template <bool kFp8>
__global__ __launch_bounds__(kThreads, 1) void mla_attend(Attend p) {
  constexpr int kTiles = tiles_a_step(kFp8);
  auto& shared = dynamic_shared<Shared<kTiles>>();
  Share<kTiles * kKeys, kThreads> share{p, shared.plan};
  for (Piece piece; share.next(reread(p), piece); barrier())
    attend_piece<std::conditional_t<kFp8, Fp8Rows, Bf16Rows>>(p, shared, piece);
}

}  // namespace

int keys_a_tile(const Pass&, bool fp8) { return tiles_a_step(fp8) * kKeys; }

void launch_main_loop(Pass& pass, const Attend& p, bool fp8) {
  pass.launch("mla", fp8 ? mla_attend<true> : mla_attend<false>,
              {Index{p.workers} * p.row_blocks, kThreads,
               tiles_a_step(fp8) > 1 ? int(sizeof(Shared<2>)) : int(sizeof(Shared<1>))},
              p);
}

}  // namespace ferry::tuned::attention
