// Hopper's main loop for few tokens, where memory and the conversion of weights set the pace. Its twin is the narrow
// tile of stream.hip.
//
// Converting takes 16 waves to keep up. They are two teams, which take the stages of one ring in turn and add their
// sums when an item ends; two workgroups would drift apart, and leave one to finish alone. Of four more waves one
// claims items and describes them as tasks, and the others copy the weights, the scales and x.
#include "ops/linear/hopper/parts.hpp"

namespace ferry::tuned::warpgroups {
namespace {

enum Role { kScheduler = 2 * kMultiplyingWaves, kWeightCopier, kScaleCopier, kXCopier, kWaves };
constexpr int kThreads = kWaves * kWaveWidth;
constexpr int kMostTasks = 8, kSlots = 6;  // with more slots, multiprocessors get still more unequal shares

template <class Format>
struct Few : Parts<Format> {
  using P = Parts<Format>;
  using typename P::Slot, typename P::Totals;
  static constexpr int kEach = P::kMostTokens / kWaveWidth;  // tokens of a lane of the scheduler
  static constexpr int kGathered = P::kMostTokens / 4;       // rows of x, by each of 8 lanes

  struct Task {
    typename P::Ending ending;
    Word x_rows[P::kMostTokens];
    int members, group, block;  // no members ends the work
    hopper::Barrier full, empty;
  };
  struct alignas(1024) Shared {
    typename P::Notes notes[kMostSlots];
    Task tasks[kMostTasks];
  };

  // The first items are dealt out. Multiprocessors get unequal shares of the bandwidth, so later ones are drawn by
  // ticket, unless they are over too soon for that. Each workgroup draws one blank, and the last resets the tickets.
  static FERRY_DEVICE int claim(const Job& p, int round, int items) {
    const int grid = int(gridDim.x), dealt = p.tasks * grid;
    if (round < p.tasks || items <= dealt || p.tasks == kMostTasks) return round * grid + int(blockIdx.x);
    const int index = dealt + int(shuffle(lane() == 0 ? flag_add(p.tickets, 1) : 0, 0));
    if (index == items + grid - 1) flag_store(p.tickets, 0);
    return index;
  }

  static FERRY_DEVICE void schedule(const Job& p, Shared& shared) {
    const int tiles = p.tiles.count(), items = tiles * p.row_blocks;
    Cursor at;
#pragma unroll 1
    for (int round = 0, index = 0; index < items; ++round, at = at.next(p.tasks)) {
      Task& task = shared.tasks[at.slot];
      task.empty.wait(at.phase ^ 1);
      index = claim(p, round, items);
      const Item item(p, lesser(index, items - 1), tiles);
      const auto tile = p.tiles.find<kEach>(item.tile, lane(), kWaveWidth);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const int member = i * kWaveWidth + lane();
        task.ending.place(p, tile.group, item.block, member, tile.tokens[i]);
        task.ending.scales[member] = 0;
        task.x_rows[member] = Word(tile.tokens[i]) / Word(p.fan_out);
      }
      if (lane() == 0)
        task.members = index < items ? tile.members : 0, task.group = tile.group, task.block = item.block;
      task.full.arrive();
    }
  }

  template <class Visit>
  static FERRY_DEVICE void for_each_task(const Job& p, Shared& shared, Visit visit) {
#pragma unroll 1
    for (Cursor at;; at = at.next(p.tasks)) {
      Task& task = shared.tasks[at.slot];
      task.full.wait(at.phase);
      if (hopper::agreed(task.members) == 0) return;
      visit(task);
      __syncwarp();
      if (lane() == 0) task.empty.arrive();
    }
  }

  // `make(task)` gives what fills one stage of it.
  template <class Make>
  static FERRY_DEVICE void fill_stages(const Job& p, Shared& shared, Make make) {
    Cursor at;
    for_each_task(p, shared, [&](Task& task) {
      if (!has_matrix(p, hopper::agreed(task.group))) return;
      const auto fill = make(task);
#pragma unroll 1
      for (int stage = 0; stage < p.stages; ++stage, at = at.next(p.slots)) {
        const Slot slot{p, shared, at.slot};
        slot.notes.empty.wait(at.phase ^ 1);
        fill(slot, stage);
      }
    });
    hopper::finish_copies();
  }

  static FERRY_DEVICE void copy_weights(const Job& p, const CUtensorMap* maps, Shared& shared) {
    fill_stages(p, shared, [&](const Task& task) {
      return [&, group = hopper::agreed(task.group), block = hopper::agreed(task.block)](const Slot& slot, int stage) {
        if (lane() == 0) P::copy_weight_boxes(p, maps, slot, group, block, stage);
      };
    });
  }

  static FERRY_DEVICE void copy_scales(const Job& p, Shared& shared) {
    constexpr int kOwn = Format::kScaled ? P::kRows / kWaveWidth : 0;
    fill_stages(p, shared, [&](const Task& task) {
      typename P::RowScales rows[kOwn + 1] = {};
#pragma unroll
      for (int i = 0; i < kOwn; ++i) rows[i] = {p, task.group, task.block, i * kWaveWidth + lane()};
      return [rows](const Slot& slot, int stage) {
#pragma unroll
        for (int i = 0; i < kOwn; ++i) rows[i].copy(slot.notes.scales[i * kWaveWidth + lane()], stage);
        slot.notes.full.arrive_after_copies();
      };
    });
  }

  struct Gathered {
    Word quads[kGathered];  // where the lane's rows start in x
  };

  // One wave must keep up with sixteen, so all that can be is worked out once for a task.
  template <bool kWords>
  static FERRY_DEVICE void gather(const Job& p, const Slot& slot, const Gathered& rows, int members,
                                  const std::byte* x) {
    const int place = lane() % 8;
#pragma unroll
    for (int j = 0; j < (kWords ? kNarrowTile / 4 : kGathered); ++j) {
      const int member = 4 * j + lane() / 8;
      if (4 * j >= members) break;
      if (member >= members) continue;
      const std::byte* row = x + std::uint64_t{rows.quads[j]} * 16;
#pragma unroll
      for (int piece = 0; piece < Format::kPieces; ++piece) {
        Quad& to = slot.x(p, piece)[member][hopper::swizzled(place, member)];
        if constexpr (kWords) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const int word = (i + lane() / 8) % 4;  // in other banks for each row
            hopper::copy<4>(&to.word[word], row + 4 * (16 * word + place) + (piece / 2 * 256 + piece % 2 * 32));
          }
        } else {
          hopper::copy<16>(&to, row + 16 * place + 128 * piece);
        }
      }
    }
  }

  // The tokens' scales come with the last stage, whose team ends the item.
  static FERRY_DEVICE void copy_x(const Job& p, const CUtensorMap* maps, Shared& shared) {
    fill_stages(p, shared, [&](Task& task) {
      Gathered rows;
#pragma unroll
      for (int j = 0; j < kGathered; ++j) rows.quads[j] = task.x_rows[4 * j + lane() / 8] * Word(p.x_stride / 16);
      return [&, rows, members = hopper::agreed(task.members), group = hopper::agreed(task.group),
              first = hopper::agreed(task.x_rows[0])](const Slot& slot, int stage) {
        const std::byte* x = p.x + group * p.x_batch_stride + stage * P::kXBytes;
        if (Format::kCanGatherWords && !p.reordered) {
          gather<Format::kCanGatherWords>(p, slot, rows, members, x);
        } else if (p.x_box_rows == 0) {
          gather<false>(p, slot, rows, members, x);
        } else if (lane() == 0) {
          P::copy_x_boxes(p, maps, slot, group, first, stage);
        }
        if (P::kFp8 && stage == p.stages - 1 && lane() < members)
          hopper::copy<4>(&task.ending.scales[lane()], p.x_scales + task.x_rows[lane()]);
        slot.notes.full.arrive_after_copies();
      };
    });
  }

  // One wave of a team. The ring has an even number of slots, so each slot stays with one team.
  class Multiplier {
   public:
    FERRY_DEVICE Multiplier(const Job& p, Shared& shared)
        : p_(p),
          shared_(shared),
          fragment_(wave_index() % kMultiplyingWaves),
          rows_(P::rows_of(p, fragment_)),
          at_{hopper::agreed(wave_index()) / kMultiplyingWaves, 0},
          starts_(at_.slot == 0) {
      rows_ = {hopper::kept(rows_.first / 8) * 8, hopper::kept(rows_.step / 8) * 8};
    }

    FERRY_DEVICE void work(const Task& task) {
      const int members = hopper::agreed(task.members),
                stages = has_matrix(p_, hopper::agreed(task.group)) ? p_.stages : 0;
      const bool ends = starts_ == (stages % 2 == 1);
      Totals sums = {};
      if (const int mine = (stages + starts_) / 2; mine > 0) {
        multiply<8, 16, 24, 32, 48, 64>(members, mine, sums);
        if (stages > 1) join(ends, members, sums[0]);
        if (ends) Slot(p_, shared_, at_.slot).give_back();
        at_ = at_.next(p_.slots, 2);
      }
      if (ends) P::store(p_, task.ending, members, fragment_, sums[0]);
      starts_ ^= stages % 2;
    }

   private:
    // With the first of these widths that holds the tile's tokens. The last slot is still held afterwards.
    template <int kTokens, int... kWider>
    FERRY_DEVICE void multiply(int members, int stages, Totals& sums) {
      if constexpr (kTokens < P::kMostTokens)
        if (members > kTokens) return multiply<kWider...>(members, stages, sums);
#pragma unroll 1
      for (;; at_ = at_.next(p_.slots, 2)) {
        const Slot slot{p_, shared_, at_.slot};
        slot.notes.full.wait(at_.phase);
        if (p_.x_box_rows == 0) hopper::share_with_engines();
        Operand<Format::kSpan> operand;
#pragma unroll
        for (int i = 0; i < P::kOperands; ++i) {
          Format::load(slot.weights(), slot.notes.scales[0], rows_, i * Format::kSpan, operand);
          P::template start_products<kTokens>(p_, slot, i, operand, sums);
          hopper::wait_products<0>();
        }
        P::template add_stage<kTokens>(operand.factors, sums);
        if (--stages == 0) return;
        slot.give_back();
      }
    }

    // A wave leaves its sums where its own rows of weights were, for the wave that has those rows of the last stage.
    // There is room for 32 tokens at a time.
    FERRY_DEVICE void join(bool ends, int members, hopper::Products& sums) {
      const Slot slot{p_, shared_, !ends ? at_.slot : at_.slot > 0 ? at_.slot - 1 : p_.slots - 1};
      const auto place = [&](int j) -> Sums& {
        return reinterpret_cast<Sums*>(slot.weights()[rows_.first + j / 2 * rows_.step])[j % 2 * kWaveWidth + lane()];
      };
      __syncwarp();
#pragma unroll
      for (int first = 0; first < P::kMostTokens / 8; first += 4) {
        if (8 * first >= members) break;
        if (first > 0) hopper::meet<2 * kWaveWidth>(1 + fragment_);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          if (!ends && 8 * (first + j) < members) place(j) = sums[first + j];
        hopper::meet<2 * kWaveWidth>(1 + fragment_);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const Sums other = ends && 8 * (first + j) < members ? place(j) : Sums{};
#pragma unroll
          for (int r = 0; r < 4; ++r) sums[first + j].value[r] += other.value[r];
        }
      }
      if (!ends) return;
      hopper::share_with_engines();
      slot.give_back();
    }

    const Job& p_;
    Shared& shared_;
    int fragment_;
    Rows rows_;
    Cursor at_;
    bool starts_;  // whether the next item's first stage is this team's
  };

  // Only a role that reads what the kernel before may write waits for it.
  static FERRY_DEVICE bool waits(const Job& p, int role) {
    if (role == kScheduler)
      return !p.settled && (p.tiles.sorted() || p.tiles.most * p.row_blocks > p.tasks * int(gridDim.x));
    return !p.settled || (role != kWeightCopier && role != kScaleCopier);
  }

  static FERRY_DEVICE void run(const Job& p, const CUtensorMap* maps) {
    auto& shared = dynamic_shared<Shared>();
    const int role = hopper::agreed(wave_index());
    if (role == kWeightCopier && lane() < (p.x_box_rows > 0 ? 3 : 2)) hopper::prefetch_map(maps[lane()]);
    if (role == kScheduler && lane() < kMostSlots) {
      shared.notes[lane()].full.initialise(1 + 2 * kWaveWidth);
      shared.notes[lane()].empty.initialise(kMultiplyingWaves * kWaveWidth);
      if (lane() < kMostTasks) {
        shared.tasks[lane()].full.initialise(kWaveWidth);
        shared.tasks[lane()].empty.initialise(kWaves - 1);
      }
      hopper::share_with_engines();
    }
    barrier();
    if (waits(p, role)) begin_kernel();
    if (role == kScheduler) return schedule(p, shared);
    if (role == kWeightCopier) return copy_weights(p, maps, shared);
    if (role == kScaleCopier) return copy_scales(p, shared);
    if (role == kXCopier) return copy_x(p, maps, shared);
    Multiplier multiplier{p, shared};
    for_each_task(p, shared, [&](const Task& task) { multiplier.work(task); });
  }
};

template <class Format>
__global__ __launch_bounds__(kThreads, 1) void multiply_few(const __grid_constant__ Parameters parameters) {
  const Job p = parameters.job;
  Few<Format>::run(p, parameters.maps);
}

template <class Format>
void launch(Pass& pass, const Product& product) {
  constexpr int kBytes = sizeof(typename Few<Format>::Shared);
  Parameters parameters = Parts<Format>::parameters_for(pass, product, kBytes);
  Job& p = parameters.job;
  p.slots = lesser(p.slots - p.slots % 2, kSlots);
  p.tasks = p.stages < 4 ? kMostTasks : 3;  // as few as keep the ring full, since a claimed item cannot move
  const Index blocks = lesser<Index>(Index{p.tiles.most} * p.row_blocks, pass.compute_units);
  pass.launch("multiply_few", multiply_few<Format>, {blocks, kThreads, kBytes + p.slots * p.slot_bytes}, parameters);
}

}  // namespace

void few_tokens(Pass& pass, const Product& p) {
  if (p.first.type == Type::bf16) return launch<A16W16<kFewTokens>>(pass, p);
  if (p.first.type == Type::e4m3) return launch<A16W8<kFewTokens>>(pass, p);
  return p.x_is_fp8 ? launch<A8W4<kFewTokens>>(pass, p) : launch<A16W4<kFewTokensOfA16W4>>(pass, p);
}

}  // namespace ferry::tuned::warpgroups
