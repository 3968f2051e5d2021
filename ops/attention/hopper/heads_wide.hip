// Ordinary attention for prompts on Hopper. Its twin is tuned/heads_wide.hip.
//
// One warpgroup draws items, and copies their queries, keys and values. The other two have 64 rows each, and take the
// matrix units in turn: while one scores a tile and sums the tile before, the other works out its softmax.
#include "offload/arch/wgmma.hpp"
#include "ops/attention/tuned/softmax.hpp"

namespace ferry::tuned::heads {
namespace {

using hopper::Barrier, hopper::Cursor, hopper::kGroupThreads;

constexpr int kThreads = 3 * kGroupThreads, kKeys = 128, kMultiplyingWaves = 8;
static_assert(kKeys == kWideRows && kKeys == kGroupThreads);

using Block = Quad[kKeys][8];  // of 64 columns, swizzled
constexpr int kBlockQuads = sizeof(Block) / sizeof(Quad);

__device__ const Quad kNans = {{kNanBits, kNanBits, kNanBits, kNanBits}};

template <int kWidth>
struct Wide {
  static constexpr int kBlocks = (kWidth + 63) / 64, kSlots = kBlocks == 1 ? 8 : 5;
  using Tile = Block[kBlocks];

  struct Signals {
    Barrier full, empty;
  };
  struct alignas(1024) Shared {
    Tile queries[2], ring[kSlots];  // the latter has keys and values in turn
    Piece pieces[2];                // one with no rows ends the work
    Signals of_queries[2], of_ring[kSlots];
    int claimed[2];
  };

  // A wave copies the 32 rows that its lanes have found. `source(that lane, byte)` gives an address in its row.
  template <class Source>
  static FERRY_DEVICE void copy_rows(Tile& tile, int width, Source source) {
    constexpr int kAbreast = 8 * kBlocks;
    const int quad = lane() % kAbreast;
#pragma unroll 4
    for (int owner = lane() / kAbreast; owner < kWaveWidth; owner += kWaveWidth / kAbreast) {
      const int row = wave_index() * kWaveWidth + owner;
      const void* from = source(owner, 16 * lesser(quad, width / 8 - 1));
      if (8 * quad < kWidth)
        hopper::copy_or_clear<16>(&tile[quad / 8][row][hopper::swizzled(quad % 8, row)], from, 8 * quad < width);
    }
  }

  static FERRY_DEVICE void announce(Shared& shared, const Piece& piece, Cursor at) {
    shared.of_queries[at.slot].empty.wait(at.phase ^ 1);
    if (threadIdx.x == 0) shared.pieces[at.slot] = piece, shared.of_queries[at.slot].full.arrive();
  }

  static FERRY_DEVICE void copy_piece(const Job& p, Shared& shared, const Piece& piece, Cursor of_queries, Cursor& at) {
    int slot = piece.begin < piece.end ? piece.slot(p, piece.begin + int(threadIdx.x)) : 0;
    announce(shared, piece, of_queries);
    const Piece::Row own = piece.row(p, int(threadIdx.x));
    copy_rows(shared.queries[of_queries.slot], p.width, [&](int owner, int byte) {
      return p.q.at(piece.batch, shuffle(own.query, owner), shuffle(own.head, owner)) + byte;
    });
    shared.of_queries[of_queries.slot].full.arrive_after_copies();
    const std::byte *keys = p.k.at(piece.batch, 0, piece.key_head), *values = p.v.at(piece.batch, 0, piece.key_head);
#pragma unroll 1
    for (int first = piece.begin; first < piece.end; first += kKeys) {
      const int following = piece.slot(p, first + kKeys + int(threadIdx.x));
      const bool whole = !ballot(slot < 0);
#pragma unroll 1
      for (int turn = 0; turn < 2; ++turn, at = at.next(kSlots)) {
        const std::byte* rows = turn ? values : keys;
        const Word stride = turn ? p.v.token : p.k.token;
        shared.of_ring[at.slot].empty.wait(at.phase ^ 1);
        const auto source = [&](int owner, int byte) {
          return rows + byte + std::uint64_t{Word(shuffle(slot, owner))} * stride;
        };
        if (whole) {
          copy_rows(shared.ring[at.slot], turn ? p.values : p.width, source);
        } else {
          copy_rows(shared.ring[at.slot], turn ? p.values : p.width, [&](int, int) { return &kNans; });
        }
        shared.of_ring[at.slot].full.arrive_after_copies();
      }
      slot = following;
    }
  }

  // Each workgroup draws one blank, and the last resets the tickets.
  static FERRY_DEVICE int claim(const Job& p, Shared& shared, int round) {
    if (threadIdx.x == 0) {
      const int grid = int(gridDim.x), index = shared.claimed[round % 2] = grid + int(flag_add(p.tickets, 1));
      if (index == p.items + grid - 1) flag_store(p.tickets, 0);
    }
    hopper::meet<kGroupThreads>(1);
    return shared.claimed[round % 2];
  }

  static FERRY_DEVICE void copy(const Job& p, Shared& shared) {
    Cursor of_queries, at;
#pragma unroll 1
    for (int round = 0, index = int(blockIdx.x); index < p.items; index = claim(p, shared, round++)) {
#pragma unroll 1
      for (Item item{p, Word(index)}; item.has_more(); of_queries = of_queries.next(2))
        copy_piece(p, shared, item.next<kKeys>(p), of_queries, at);
    }
    announce(shared, {}, of_queries);
    shared.of_queries[of_queries.slot].full.arrive();
    hopper::finish_copies();
  }

  class Rows {
   public:
    FERRY_DEVICE Rows(const Job& p, Shared& shared, int place, int half)
        : p_(p),
          shared_(shared),
          piece_(shared.pieces[place]),
          half_(half),
          queries_(hopper::describe_rows(shared.queries[place][0][64 * half])) {
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        softmax_.start(s, sink_of(p, piece_, piece_.row(p, top() + s * kLines + line())));
    }

    // `at` is the place of the first keys.
    FERRY_DEVICE void attend(Cursor& at) {
      const int begin = agreed(piece_.begin), end = agreed(piece_.end);
      if (begin >= end) return;
      await(at);
      take_turn([&] { start_scores(at); });
      hopper::wait_products<0>();
      weigh(at, begin);
      split_weights();
#pragma unroll 1
      for (int first = begin + kKeys; first < end; first += kKeys) {
        const Cursor values = at.next(kSlots);
        at = values.next(kSlots);
        shared_.of_ring[values.slot].full.wait(values.phase);
        await(at);
        take_turn([&] { start_scores(at), start_sums(values); });
        hopper::wait_products<1>();
        const bool shrinks = weigh(at, first);
        finish_sums(values);
        if (shrinks) {
#pragma unroll
          for (int i = 0; i < kWidth / 2; ++i) sums_[i / 4].value[i % 4] *= softmax_.shrink[sum_strip(i % 4)];
        }
        split_weights();
      }
      const Cursor values = at.next(kSlots);
      at = values.next(kSlots);
      await(values);
      take_turn([&] { start_sums(values); });
      finish_sums(values);
    }

    FERRY_DEVICE void finish() const {
      finish_rows(p_, piece_, top(), softmax_, sums_, [&](int strip, const Piece::Row& row, Pair whole, bool wanted) {
        if (p_.splits > 1) {
          Record& record = record_of(p_, piece_, row);
#pragma unroll
          for (int j = 0; j < kWidth / 8; ++j) {
            whole.first = sums_[j].value[2 * strip], whole.second = sums_[j].value[2 * strip + 1];
            if (wanted) whole.write_record(record, 8 * j + sum_column(0));
          }
          return;
        }
        auto* out = reinterpret_cast<Quad*>(p_.out.at(piece_.batch, row.query, row.head)) + line_lane();
        const float factor = whole.factor(p_);
#pragma unroll
        for (int first = 0; first < kWidth / 8; first += 4) {
          Quad quad;
#pragma unroll
          for (int j = 0; j < 4; ++j)
            quad.word[j] =
                pack_bf16(sums_[first + j].value[2 * strip] * factor, sums_[first + j].value[2 * strip + 1] * factor);
          quad = hopper::transpose_line(quad);
          if (wanted && 8 * (first + line_lane()) < p_.values) out[first] = quad;
        }
      });
    }

   private:
    static FERRY_DEVICE int top() { return 16 * (wave_index() - 4); }

    FERRY_DEVICE void await(Cursor at) const {
      shared_.of_ring[at.slot].full.wait(at.phase);
      hopper::share_with_engines();
    }
    FERRY_DEVICE void give_back(Cursor at) const {
      if (lane() == 0) shared_.of_ring[at.slot].empty.arrive();
    }

    template <class Start>
    FERRY_DEVICE void take_turn(Start start) {
      hopper::meet<2 * kGroupThreads>(2 + half_);
      start();
      hopper::pass_by<2 * kGroupThreads>(3 - half_);
    }

    FERRY_DEVICE void start_scores(Cursor at) {
      const std::uint64_t keys = hopper::describe_rows(shared_.ring[at.slot]);
      hopper::begin_products();
#pragma unroll
      for (int step = 0; step < kWidth / 16; ++step) {
        const int offset = step / 4 * kBlockQuads + step % 4 * 2;
        hopper::multiply_shared<kKeys>(scores_, queries_ + offset, keys + offset, step > 0);
      }
      hopper::commit_products();
    }

    FERRY_DEVICE void start_sums(Cursor at) {
      const std::uint64_t values = hopper::describe_columns(shared_.ring[at.slot], sizeof(Block));
      hopper::begin_products();
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) {
        hopper::multiply<kWidth, false, true>(sums_, terms_[step].high, values + step * 16 * 8, true);
        hopper::multiply<kWidth, false, true>(sums_, terms_[step].low, values + step * 16 * 8, true);
      }
      hopper::commit_products();
    }

    FERRY_DEVICE void finish_sums(Cursor at) {
      hopper::wait_products<0>();
      hopper::settle<kWidth>(sums_);
      give_back(at);
    }

    FERRY_DEVICE bool weigh(Cursor at, int first) {
      hopper::settle<kKeys>(scores_);
      give_back(at);
      if (agreed(piece_.hides(first, kKeys))) hide_keys(p_, piece_, top(), first, scores_);
      return softmax_.weigh(scores_, p_.scale);
    }

    FERRY_DEVICE void split_weights() {
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        const float* pair = scores_[i / 2].value + i % 2 * 2;
        terms_[i / 4].set(i % 4, pair[0], pair[1]);
      }
    }

    const Job& p_;
    Shared& shared_;
    const Piece& piece_;
    int half_;
    std::uint64_t queries_;
    Sums scores_[kKeys / 8], sums_[kWidth / 8] = {};
    Terms terms_[kKeys / 16];
    Softmax<> softmax_;
  };

  static FERRY_DEVICE void multiply(const Job& p, Shared& shared, int half) {
    if (half == 1) hopper::pass_by<2 * kGroupThreads>(2);
    Cursor at;
#pragma unroll 1
    for (Cursor of_queries;; of_queries = of_queries.next(2)) {
      Signals& signals = shared.of_queries[of_queries.slot];
      signals.full.wait(of_queries.phase);
      if (agreed(shared.pieces[of_queries.slot].rows) == 0) break;
      Rows rows{p, shared, of_queries.slot, half};
      rows.attend(at);
      rows.finish();
      signals.empty.arrive();
    }
    if (half == 0) hopper::meet<2 * kGroupThreads>(2);
  }
};

template <int kWidth>
__global__ __launch_bounds__(kThreads, 1) void attend_many(Job p) {
  using Loop = Wide<kWidth>;
  auto& shared = dynamic_shared<typename Loop::Shared>();
  if (threadIdx.x < Loop::kSlots) {
    shared.of_ring[threadIdx.x].full.initialise(kGroupThreads);
    shared.of_ring[threadIdx.x].empty.initialise(kMultiplyingWaves);
  }
  if (threadIdx.x < 2) {
    shared.of_queries[threadIdx.x].full.initialise(kGroupThreads + 1);
    shared.of_queries[threadIdx.x].empty.initialise(2 * kGroupThreads);
  }
  barrier();
  begin_kernel();
  if (const int role = agreed(int(threadIdx.x / kGroupThreads)); role == 0) {
    hopper::shrink_registers<56>();
    Loop::copy(p, shared);
  } else {
    hopper::grow_registers<224>();
    Loop::multiply(p, shared, role - 1);
  }
}

template <int kWidth, int... kWider>
void launch(Pass& pass, const Job& p) {
  if constexpr (sizeof...(kWider) > 0)
    if (greater(p.width, p.values) > kWidth) return launch<kWider...>(pass, p);
  pass.launch("multi_head_attention", attend_many<kWidth>,
              {lesser(p.items, pass.compute_units), kThreads, sizeof(typename Wide<kWidth>::Shared)}, p);
}

}  // namespace

void launch_wide(Pass& pass, const Job& p) { launch<64, 96, kMostWidth>(pass, p); }

}  // namespace ferry::tuned::heads
