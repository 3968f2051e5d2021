// Hopper's main loop for many tokens, where the matrix units set the pace. Its twin is the wide tile of stream.hip.
//
// One warpgroup fills the ring: weights by bulk copies, and x likewise unless its rows must be gathered. After an
// item's stages, one more slot carries its Ending. Two warpgroups convert the weights in registers and multiply.
#include "ops/linear/hopper/parts.hpp"

namespace ferry::tuned::warpgroups {
namespace {

constexpr int kThreads = 3 * kGroupThreads;

template <class Format>
struct Many : Parts<Format> {
  using P = Parts<Format>;
  using typename P::Ending, typename P::Slot, typename P::Totals;
  static constexpr int kGathered = kWarpgroupTile / 16;  // rows of x, by each of 8 threads

  struct alignas(1024) Shared {
    typename P::Notes notes[kMostSlots];
    int claimed[2];
  };

  // Sorted tiles take unequal times. If they were dealt out, those of one matrix would drift apart, and each would read
  // it from memory; drawn by ticket, they start together. Each workgroup draws one blank, and the last resets the
  // count.
  static FERRY_DEVICE int claim(const Job& p, Shared& shared, int round, int items) {
    const int grid = int(gridDim.x);
    if (round == 0 || items <= grid || !p.tiles.sorted()) return round * grid + int(blockIdx.x);
    if (threadIdx.x == 0) {
      const int index = shared.claimed[round % 2] = grid + int(flag_add(p.tickets, 1));
      if (index == items + grid - 1) flag_store(p.tickets, 0);
    }
    hopper::meet<kGroupThreads>(1);
    return shared.claimed[round % 2];
  }

  // For a slot that has no bulk copies.
  static FERRY_DEVICE void hand_over(const Slot& slot, int members) {
    if (threadIdx.x == 0) slot.notes.members = members, slot.notes.full.arrive();
    slot.notes.full.arrive();
  }

  static FERRY_DEVICE void gather(const Job& p, const Slot& slot, int stage, const Word (&quads)[kGathered],
                                  int members) {
    const int row = int(threadIdx.x / 8), place = hopper::swizzled(int(threadIdx.x % 8), row);
#pragma unroll
    for (int j = 0; j < kGathered * Format::kPieces; ++j) {
      const int i = j / Format::kPieces, piece = j % Format::kPieces;
      hopper::copy_if(16 * i < members - row, slot.x(p, piece)[16 * i + row][place],
                      p.x + stage * P::kXBytes + 128 * piece, quads[i]);
    }
  }

  static FERRY_DEVICE void fill(const Job& p, const CUtensorMap* maps, Shared& shared, const Item& item, Cursor& at) {
    const int thread = int(threadIdx.x);
    const auto tile = p.tiles.find<kGathered>(item.tile, thread / 8, 16);
    if (!has_matrix(p, tile.group)) return;
    Word quads[kGathered];
#pragma unroll
    for (int i = 0; i < kGathered; ++i)
      quads[i] = Word(tile.tokens[i]) / Word(p.fan_out) * Word(p.x_stride / 16) + thread % 8;
    typename P::RowScales scales[Format::kFragments];
#pragma unroll
    for (int i = 0; i < Format::kFragments; ++i) scales[i] = {p, tile.group, item.block, i * kGroupThreads + thread};

#pragma unroll 1
    for (int stage = 0; stage < p.stages; ++stage, at = at.next(p.slots)) {
      const Slot slot{p, shared, at.slot};
      slot.notes.empty.wait(at.phase ^ 1);
      if (thread == 0 && stage == 0) slot.notes.members = tile.members;
      if (thread == 0) {
        P::copy_weight_boxes(p, maps, slot, tile.group, item.block, stage);
        P::copy_x_boxes(p, maps, slot, tile.group, tile.tokens[0], stage);
      }
      if constexpr (Format::kScaled) {
#pragma unroll
        for (int i = 0; i < Format::kFragments; ++i)
          scales[i].copy(slot.notes.scales[i * kGroupThreads + thread], stage);
      }
      if (p.x_box_rows == 0) gather(p, slot, stage, quads, tile.members);
      slot.notes.full.arrive_after_copies();
    }
  }

  static FERRY_DEVICE void describe_ending(const Job& p, Shared& shared, const Item& item, Cursor& at) {
    const auto tile = p.tiles.find<2>(item.tile, int(threadIdx.x), kGroupThreads);
    float scales[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (P::kFp8 && has_matrix(p, tile.group) && i * kGroupThreads + int(threadIdx.x) < tile.members)
        scales[i] = p.x_scales[Word(tile.tokens[i]) / Word(p.fan_out)];
    const Slot slot{p, shared, at.slot};
    auto& ending = *reinterpret_cast<Ending*>(slot.start);
    slot.notes.empty.wait(at.phase ^ 1);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int member = i * kGroupThreads + int(threadIdx.x);
      if (member >= kWarpgroupTile) continue;
      ending.place(p, tile.group, item.block, member, tile.tokens[i]);
      ending.scales[member] = bits_of(scales[i]);
    }
    hand_over(slot, -tile.members);
    at = at.next(p.slots);
  }

  static FERRY_DEVICE int fragment_of(int i) { return i % Format::kFragments * kMultiplyingWaves + wave_index() - 4; }

  static FERRY_DEVICE void await_stage(const Job& p, Shared& shared, Cursor at) {
    shared.notes[at.slot].full.wait(at.phase);
    if (p.x_box_rows == 0) hopper::share_with_engines();
  }

  static FERRY_DEVICE void load(const Job& p, Shared& shared, Cursor at, int i, Operand<1>& operand) {
    const Slot slot{p, shared, at.slot};
    Format::load(slot.weights(), slot.notes.scales[0], P::rows_of(p, fragment_of(i)), i / Format::kFragments, operand);
  }

  // Each operand is made while the one before is multiplied; or if a stage has only one, while its sums are added. The
  // other warpgroup covers the wait that ends a stage, without which ptxas would wait after every instruction.
  template <int kTokens, bool kLast>
  static FERRY_DEVICE void multiply_stage(const Job& p, Shared& shared, Cursor& at, Operand<1> (&operands)[2],
                                          Totals& sums) {
    const Slot slot{p, shared, at.slot};
    const float factors[] = {operands[0].factors[0], operands[0].factors[1]};
#pragma unroll
    for (int i = 0; i < P::kOperands; ++i) {
      P::template start_products<kTokens>(p, slot, i, operands[i % 2], sums);
      if (i > 0) hopper::wait_products<1>();
      if (i + 1 < P::kOperands) load(p, shared, at, i + 1, operands[(i + 1) % 2]);
    }
    at = at.next(p.slots);
    if (!kLast) await_stage(p, shared, at);
    if (!kLast && P::kOperands > 1) load(p, shared, at, 0, operands[0]);
    hopper::wait_products<0>();
    slot.give_back();
    if (!kLast && P::kOperands == 1) load(p, shared, at, 0, operands[0]);
    P::template add_stage<kTokens>(factors, sums);
  }

  // With the first of these widths that holds the tile's tokens.
  template <int kTokens, int... kWider>
  static FERRY_DEVICE void multiply(const Job& p, Shared& shared, int members, Cursor& at, Totals& sums) {
    if constexpr (sizeof...(kWider) > 0)
      if (members > kTokens) return multiply<kWider...>(p, shared, members, at, sums);
    Operand<1> operands[2];
    await_stage(p, shared, at);
    load(p, shared, at, 0, operands[0]);
#pragma unroll 1
    for (int left = p.stages; left > 1; --left) multiply_stage<kTokens, false>(p, shared, at, operands, sums);
    multiply_stage<kTokens, true>(p, shared, at, operands, sums);
  }

  // False after the last item.
  static FERRY_DEVICE bool work(const Job& p, Shared& shared, Cursor& at) {
    shared.notes[at.slot].full.wait(at.phase);
    const int members = hopper::agreed(shared.notes[at.slot].members);
    if (members == 0) return false;
    Totals sums = {};
    if (members > 0) multiply<32, 48, 64, 96, 128, 144, 160>(p, shared, members, at, sums);
    const Slot slot{p, shared, at.slot};
    slot.notes.full.wait(at.phase);
#pragma unroll
    for (int i = 0; i < Format::kFragments; ++i)
      P::store(p, *reinterpret_cast<const Ending*>(slot.start), abs(members), fragment_of(i), sums[i]);
    hopper::share_with_engines();
    slot.give_back();
    at = at.next(p.slots);
    return true;
  }

  static FERRY_DEVICE void run(const Job& p, const CUtensorMap* maps) {
    auto& shared = dynamic_shared<Shared>();
    if (threadIdx.x < kMostSlots) {
      shared.notes[threadIdx.x].full.initialise(kGroupThreads + 1);
      shared.notes[threadIdx.x].empty.initialise(kMultiplyingWaves * kWaveWidth);
      hopper::share_with_engines();
    }
    barrier();
    begin_kernel();
    Cursor at;
    if (threadIdx.x < kGroupThreads) {
      hopper::shrink_registers<40>();
      const int tiles = p.tiles.count(), items = tiles * p.row_blocks;
#pragma unroll 1
      for (int round = 0, index; (index = claim(p, shared, round, items)) < items; ++round) {
        const Item item(p, index, tiles);
        fill(p, maps, shared, item, at);
        describe_ending(p, shared, item, at);
      }
      shared.notes[at.slot].empty.wait(at.phase ^ 1);
      hand_over({p, shared, at.slot}, 0);
      hopper::finish_copies();
    } else {
      hopper::grow_registers<232>();
      while (work(p, shared, at)) continue;
    }
  }
};

template <class Format>
__global__ __launch_bounds__(kThreads, 1) void multiply_many(const __grid_constant__ Parameters parameters) {
  const Job p = parameters.job;  // nvcc 12.9 crashes on so many uses of a grid constant
  Many<Format>::run(p, parameters.maps);
}

template <class Format>
void launch(Pass& pass, const Product& product) {
  constexpr int kBytes = sizeof(typename Many<Format>::Shared);
  const Parameters parameters = Parts<Format>::parameters_for(pass, product, kBytes);
  const Job& p = parameters.job;
  const Index blocks = lesser<Index>(Index{p.tiles.most} * p.row_blocks, pass.compute_units);
  pass.launch("multiply_many", multiply_many<Format>, {blocks, kThreads, kBytes + p.slots * p.slot_bytes}, parameters);
}

}  // namespace

void many_tokens(Pass& pass, const Product& p) {
  if (p.first.type == Type::bf16) return launch<A16W16<kWarpgroupTile>>(pass, p);
  if (p.first.type == Type::e4m3) return p.x_is_fp8 ? launch<A8W8>(pass, p) : launch<A16W8<kWarpgroupTile>>(pass, p);
  if (p.x_is_fp8) return launch<A8W4<kWarpgroupTile>>(pass, p);
  // Items of half the height, if whole ones would leave half of the GPU idle.
  const bool halved = 2 * p.tiles.most * ceil_div(p.first.rows, p.gated ? 128 : 256) <= pass.compute_units;
  halved ? launch<A16W4<kWarpgroupTile, 1>>(pass, p) : launch<A16W4<kWarpgroupTile>>(pass, p);
}

}  // namespace ferry::tuned::warpgroups
