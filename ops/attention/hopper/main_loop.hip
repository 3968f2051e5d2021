// Hopper's main loop of MLA. Its twin is tuned/main_loop.hip.
//
// Four warpgroups pass two tiles of 64 keys round. The first gathers a tile, and widens it if it is FP8. The second
// scores it, and leaves the softmax's terms where the tile's rotary entries were. The other two each sum half of the
// values, which takes most of their registers. A tile passes in two parts, so that one stage starts on the first while
// the stage before finishes the second.
#include "offload/arch/wgmma.hpp"
#include "ops/attention/tuned/key_walk.hpp"

namespace ferry::tuned::attention {
namespace {

enum Role { kGatherer, kScorer, kFirstSummer, kRoles = 4 };
using hopper::kGroupThreads;
constexpr int kThreads = kRoles * kGroupThreads;
constexpr int kKeys = 64, kBlocks = kWidth / 64, kTermBlock = kBlocks - 1;
constexpr int kEarlyBlocks = 4;                      // of the first part
constexpr int kOwnRows = kKeys * 8 / kGroupThreads;  // a thread copies a Quad of each block of these
// The maximum is kept until a score passes it by this much, in units of log 2. So sums are seldom rescaled.
constexpr float kSlack = 8;

using Block = Quad[kKeys][8];  // of 64 columns, swizzled
using Tile = Block[kBlocks];
constexpr int kBlockQuads = sizeof(Block) / sizeof(Quad);
static_assert(kKeys == kRows);

struct Notes {
  float bias[kKeys];                    // 0, or -infinity where there is no key
  float shrink[kRows], inverse[kRows];  // factors on the sums: before this tile, and after a piece's last
  bf16* out;
  int rows;  // to write after this tile; or -1, to stop
  hopper::Barrier gathered[2], scored, summed[2];
};

struct alignas(1024) Shared {
  Tile queries, tiles[2];
  Notes notes[2];
  Plan<kThreads> plan;
};

// Counts tiles, which take the two places in turn.
struct Cursor {
  FERRY_DEVICE int place() const { return count & 1; }
  FERRY_DEVICE int phase() const { return count >> 1 & 1; }
  int count = 0;
};

FERRY_DEVICE int thread() { return int(threadIdx.x % kGroupThreads); }
FERRY_DEVICE int own_row(int i) { return thread() / 8 + i * (kGroupThreads / 8); }
FERRY_DEVICE int own_quad() { return thread() % 8; }
// Of the rows of a product, the one that this lane has in a strip.
FERRY_DEVICE int sum_row(int strip) { return thread() / kWaveWidth * 16 + strip * kLines + line(); }

// Copies blocks of a row of bf16, or writes zeros: with all multiprocessors reading one row of those, the L2 is slow.
template <int kFirst, int kEnd>
FERRY_DEVICE void copy_row(Tile& tile, int row, const Quad* from, bool present = true, int rotary = kRank / 8) {
#pragma unroll
  for (int block = kFirst; block < kEnd; ++block)
    ptx::cp_async_16(&tile[block][row][hopper::swizzled(own_quad(), row)],
                     from + (block < kTermBlock ? 8 * block : rotary) + own_quad(), present ? 16 : 0);
}

// The eight threads of a row each find the slots of one of their rows, and tell the others.
FERRY_DEVICE int walked_row() { return own_row(own_quad() % kOwnRows); }
FERRY_DEVICE int slot_of(int walked, int i) { return shuffle(walked, lane() / 8 * 8 + i); }
FERRY_DEVICE void mark(Notes& notes, int walked) {
  if (own_quad() < kOwnRows) notes.bias[walked_row()] = walked >= 0 ? 0 : -kInfinity;
}

FERRY_DEVICE void gather_bf16(const Attend& p, Shared& shared, const Piece& piece, Cursor& at) {
  KeyWalk<kKeys> walk{p, piece, walked_row()};
#pragma unroll 1
  for (int t = 0; t < piece.tiles; ++t, ++at.count) {
    Notes& notes = shared.notes[at.place()];
    Tile& tile = shared.tiles[at.place()];
    const int walked = walk.next();
    const Quad* rows[kOwnRows];
    bool present[kOwnRows];
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int slot = slot_of(walked, i);
      rows[i] = walk.row<2 * kWidth>(slot), present[i] = slot >= 0;
    }
    notes.summed[0].wait(at.phase() ^ 1);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) copy_row<0, kEarlyBlocks>(tile, own_row(i), rows[i], present[i]);
    notes.gathered[0].arrive_after_copies();
    notes.summed[1].wait(at.phase() ^ 1);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      copy_row<kEarlyBlocks, kBlocks>(tile, own_row(i), rows[i], present[i], walk.rotary_quad());
    notes.gathered[1].arrive_after_copies();
    mark(notes, walked);
    notes.gathered[1].arrive();
  }
}

// A thread's eighth of one part of its packed keys: two runs of 128 entries.
class Fp8Part {
 public:
  FERRY_DEVICE Fp8Part(const KeyWalk<kKeys>& walk, int walked, int part) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const Quad* row = walk.row<packed::kLatentBytes>(slot_of(walked, i));
#pragma unroll
      for (int run = 0; run < 2; ++run) codes_[i][run] = load_quad(row + 8 * (2 * part + run) + own_quad());
    }
    scale_ =
        float_of(walk.row<packed::kLatentBytes>(walked)[packed::kScales / 16].word[2 * part + own_quad() / kOwnRows]);
  }

  // A scale under 256 fits in one factor with the difference of the biases.
  FERRY_DEVICE void store(Tile& tile, int part) const {
    ballot(!(fabsf(scale_) < 255)) ? widen<false>(tile, part) : widen<true>(tile, part);
  }

 private:
  // Half of the lanes store their second Quad first, and so use the banks that the others leave.
  template <bool kQuick>
  FERRY_DEVICE void widen(Tile& tile, int part) const {
    const int later = own_quad() / 4;
    const float own = kQuick ? scale_ * 0x1p120f : scale_;
#pragma unroll
    for (int j = 0; j < 2 * kOwnRows; ++j) {
      const int row = own_row(j % kOwnRows), run = j / kOwnRows;
      const Word factor = shuffle(pack_bf16(own, own), lane() / 8 * 8 + j), *words = codes_[j % kOwnRows][run].word;
      const auto scaled = [&](Word bytes) {
        return kQuick ? ocp_to_bf16(bytes, factor) : scaled_ocp_to_bf16(bytes, float_of(factor << 16));
      };
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Dual low = scaled(later ? words[2 - 2 * half] : words[2 * half]);
        const Dual high = scaled(later ? words[3 - 2 * half] : words[2 * half + 1]);
        tile[part * kEarlyBlocks + 2 * run + later][row][hopper::swizzled(own_quad() % 4 * 2 + (half ^ later), row)] = {
            {low.word[0], low.word[1], high.word[0], high.word[1]}};
      }
    }
  }

  Quad codes_[kOwnRows][2] = {};
  float scale_ = 0;  // of this thread's walked row, for one of the runs
};

// A tile waits in registers for its place, and meanwhile the next is brought into the L2. Loading one part while the
// other is widened measured slower.
FERRY_DEVICE void gather_fp8(const Attend& p, Shared& shared, const Piece& piece, Cursor& at) {
  constexpr int kBytes = packed::kLatentBytes;
  KeyWalk<kKeys> walk{p, piece, walked_row()};
  int walked = walk.next();
#pragma unroll 1
  for (int t = 0; t < piece.tiles; ++t, ++at.count) {
    Notes& notes = shared.notes[at.place()];
    Tile& tile = shared.tiles[at.place()];
    const Fp8Part early{walk, walked, 0}, late{walk, walked, 1};
    const int following = walk.slot();
#pragma unroll
    for (int line = 0; line < 3; ++line)
      if (following >= 0) prefetch(walk.row<kBytes>(following) + 8 * (own_quad() / kOwnRows + 2 * line));
    notes.summed[0].wait(at.phase() ^ 1);
    early.store(tile, 0);
    notes.gathered[0].arrive();
    notes.summed[1].wait(at.phase() ^ 1);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      hopper::copy<16>(&tile[kTermBlock][own_row(i)][hopper::swizzled(own_quad(), own_row(i))],
                       walk.row<kBytes>(slot_of(walked, i)) + packed::kRotary / 16 + own_quad());
    notes.gathered[1].arrive_after_copies();
    mark(notes, walked);
    walked = walk.next();
    late.store(tile, 1);
    notes.gathered[1].arrive();
  }
}

class Scorer {
 public:
  FERRY_DEVICE Scorer(const Attend& p, Shared& shared, const Piece& piece) : p_(p), shared_(shared), piece_(piece) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)  // rows past the last hold anything, and give no result
      if (own_row(i) < piece.rows)
        copy_row<0, kBlocks>(shared.queries, own_row(i),
                             reinterpret_cast<const Quad*>(piece.queries(p) + own_row(i) * kWidth));
#pragma unroll
    for (int s = 0; s < kStrips; ++s) limits_[s] = piece.limit(p, sum_row(s));
    hopper::finish_copies();
    hopper::meet<kGroupThreads>(1);
  }

  FERRY_DEVICE void run(Cursor& at) {
    const int tiles = piece_.tiles, seen_by_all = piece_.seen_by_all;
#pragma unroll 1
    for (int t = 0, first = piece_.begin; t < tiles; ++t, ++at.count, first += kKeys) {
      const int place = at.place();
      Notes& notes = shared_.notes[place];
      Scores scores;
      score(shared_.tiles[place], notes, at.phase(), scores);
      if (first > seen_by_all - kKeys) hide_later_keys(first, scores);
      weigh(notes, scores);
      hopper::meet<kGroupThreads>(1);  // every wave has read the rotary entries
      store_terms(shared_.tiles[place][kTermBlock], scores);
      if (t == tiles - 1) finish(notes);
      if (thread() == 0) notes.rows = t == tiles - 1 ? piece_.rows : 0;
      hopper::share_with_engines();
      notes.scored.arrive();
    }
  }

 private:
  using Scores = Sums[kKeys / 8];

  FERRY_DEVICE void score(const Tile& tile, Notes& notes, int phase, Scores& scores) const {
    const std::uint64_t queries = hopper::describe_rows(shared_.queries), keys = hopper::describe_rows(tile);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if (block == 0 || block == kEarlyBlocks) {
        notes.gathered[block > 0].wait(phase);
        hopper::share_with_engines();
        hopper::begin_products();
      }
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        const int offset = block * kBlockQuads + 2 * step;
        hopper::multiply_shared<kKeys>(scores, queries + offset, keys + offset, block + step > 0);
      }
      if (block == kEarlyBlocks - 1 || block == kBlocks - 1) hopper::commit_products();
    }
    hopper::wait_products<0>();
    hopper::settle<kKeys>(scores);
#pragma unroll
    for (int j = 0; j < kKeys / 8; ++j) {
      const Dual bias = *reinterpret_cast<const Dual*>(&notes.bias[8 * j + sum_column(0)]);
#pragma unroll
      for (int r = 0; r < 4; ++r) scores[j].value[r] = scores[j].value[r] * p_.scale + float_of(bias.word[r % 2]);
    }
  }

  FERRY_DEVICE void hide_later_keys(int first, Scores& scores) const {
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i)
      if (i / 4 * 8 + sum_column(i % 4) >= limits_[sum_strip(i % 4)] - first) scores[i / 4].value[i % 4] = -kInfinity;
  }

  // Turns scores into terms of the softmax.
  FERRY_DEVICE void weigh(Notes& notes, Scores& scores) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      float even = -kInfinity, odd = -kInfinity;
#pragma unroll
      for (const Sums& sums : scores) even = fmaxf(even, sums.value[2 * s]), odd = fmaxf(odd, sums.value[2 * s + 1]);
      const float peak = line_max(fmaxf(even, odd));
      const bool rises = peak > largest_[s] + kSlack;
      const float shrink = rises ? quick_exp2(largest_[s] - peak) : 1;
      largest_[s] = rises ? peak : largest_[s];
      if (line_lane() == 0) notes.shrink[sum_row(s)] = shrink;
      const float base = largest_[s] == -kInfinity ? 0 : largest_[s];
      even = mass_[s] * shrink, odd = 0;
#pragma unroll
      for (Sums& sums : scores) {
        even += sums.value[2 * s] = quick_exp2(sums.value[2 * s] - base);
        odd += sums.value[2 * s + 1] = quick_exp2(sums.value[2 * s + 1] - base);
      }
      mass_[s] = even + odd;
    }
  }

  static FERRY_DEVICE void store_terms(Block& block, const Scores& terms) {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i)
      block[sum_row(i % 2)][hopper::swizzled(i / 2, line())].word[line_lane()] =
          pack_bf16(terms[i / 2].value[i % 2 * 2], terms[i / 2].value[i % 2 * 2 + 1]);
  }

  FERRY_DEVICE void finish(Notes& notes) const {
    const Results results = piece_.results(p_);
    if (thread() == 0) notes.out = results.out;
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      const float total = line_sum(mass_[s]);
      if (line_lane() == 0) notes.inverse[sum_row(s)] = total == 0 ? 0 : __fdividef(1, total);
      if (line_lane() == 0 && results.lse && sum_row(s) < piece_.rows)
        results.lse[sum_row(s)] = (largest_[s] + log2f(total)) * kLn2;
    }
  }

  const Attend& p_;
  Shared& shared_;
  const Piece& piece_;
  int limits_[kStrips] = {};
  float largest_[kStrips] = {-kInfinity, -kInfinity}, mass_[kStrips] = {};
};

using Values = Sums[kRank / 2 / 8];

// The four lanes of a line exchange words, so that each stores a whole Quad. A summer has 128 columns of each part.
FERRY_DEVICE void write_row(const Values& sums, int strip, float factor, Quad* out, bool wanted) {
#pragma unroll
  for (int first = 0; first < kRank / 2 / 8; first += 4) {
    Quad quad;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      quad.word[j] =
          pack_bf16(sums[first + j].value[2 * strip] * factor, sums[first + j].value[2 * strip + 1] * factor);
    quad = hopper::transpose_line(quad);
    if (wanted) out[first + first / 16 * 16 + line_lane()] = quad;
  }
}

FERRY_DEVICE void sum_values(Shared& shared, int half) {
  Values sums = {};
  bool begun = false;
#pragma unroll 1
  for (Cursor at;; ++at.count) {
    Notes& notes = shared.notes[at.place()];
    notes.scored.wait(at.phase());
    const int rows = agreed(notes.rows);
    if (rows < 0) return;
    const float shrink[] = {notes.shrink[sum_row(0)], notes.shrink[sum_row(1)]};
    if (ballot(begun && (shrink[0] != 1 || shrink[1] != 1))) {
#pragma unroll
      for (int i = 0; i < kRank / 4; ++i) sums[i / 4].value[i % 4] *= shrink[sum_strip(i % 4)];
    }
    const Tile& tile = shared.tiles[at.place()];
    const std::uint64_t terms = hopper::describe_rows(tile[kTermBlock]);
    const std::uint64_t values = hopper::describe_columns(tile[2 * half], sizeof(Block));
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      hopper::begin_products();
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step)
        hopper::multiply_shared<128, false, true>(sums + 16 * part, terms + 2 * step,
                                                  values + (part * kEarlyBlocks * kBlockQuads + step * 16 * 8),
                                                  begun || step > 0);
      hopper::commit_products();
    }
    hopper::wait_products<1>();
    notes.summed[0].arrive();
    hopper::wait_products<0>();
    hopper::settle<kRank / 2>(sums);
    begun = rows == 0;
    if (begun) {
      notes.summed[1].arrive();
      continue;
    }
    const float inverse[] = {notes.inverse[sum_row(0)], notes.inverse[sum_row(1)]};
    auto* out = reinterpret_cast<Quad*>(notes.out + sum_row(0) * kRank + half * (kRank / 4));
    notes.summed[1].arrive();
#pragma unroll
    for (int s = 0; s < kStrips; ++s) write_row(sums, s, inverse[s], out + s * kLines * kRank / 8, sum_row(s) < rows);
  }
}

template <bool kFp8>
__global__ __launch_bounds__(kThreads, 1) void mla_warpgroups(Attend p) {
  auto& shared = dynamic_shared<Shared>();
  if (threadIdx.x < 2) {
    Notes& notes = shared.notes[threadIdx.x];
    for (int part = 0; part < 2; ++part) {
      notes.gathered[part].initialise((1 + part) * kGroupThreads);
      notes.summed[part].initialise(2 * kGroupThreads);
    }
    notes.scored.initialise(kGroupThreads);
  }
  Share<kKeys, kThreads> share{p, shared.plan};
  const int role = agreed(int(threadIdx.x / kGroupThreads));
  Cursor at;
  if (role >= kFirstSummer) {
    hopper::grow_registers<160>();
    sum_values(shared, role - kFirstSummer);
  } else if (role == kScorer) {
    hopper::shrink_registers<kFp8 ? 72 : 104>();
    for (Piece piece; share.next(p, piece);) {
      Scorer scorer{p, shared, piece};
      if (const Index next = Index{piece.token + p.group} * p.heads + piece.first_row + thread();
          share.goes_on() && thread() < piece.rows && next < Index{p.tokens} * p.heads)
        for (int line = 0; line < kBlocks; ++line) prefetch(p.q + next * kWidth + 64 * line);
      scorer.run(at);
    }
    Notes& notes = shared.notes[at.place()];
    notes.summed[1].wait(at.phase() ^ 1);
    if (thread() == 0) notes.rows = -1;
    notes.scored.arrive();
  } else {
    hopper::shrink_registers<kFp8 ? 120 : 88>();
    for (Piece piece; share.next(p, piece);) (kFp8 ? gather_fp8 : gather_bf16)(p, shared, piece, at);
    hopper::finish_copies();
  }
}

}  // namespace

int keys_a_tile(const Pass&, bool) { return kKeys; }

void launch_main_loop(Pass& pass, const Attend& p, bool fp8) {
  pass.launch("mla", fp8 ? mla_warpgroups<true> : mla_warpgroups<false>,
              {Index{p.workers} * p.row_blocks, kThreads, sizeof(Shared)}, p);
}

}  // namespace ferry::tuned::attention
