// `gemm` in 16 bits on Hopper, by warpgroup products, which take either layout of an operand. A fourth warpgroup aligns
// what threads have copied.
#include "offload/arch/wgmma.hpp"
#include "ops/gemm/hopper/band.hpp"
#include "ops/gemm/hopper/operand.hpp"

namespace ferry::tuned::gemms {
namespace {

enum Role { kCopier, kFirstMultiplier, kAligner = 3 };
constexpr int kRows = 128, kMostSlots = 24, kRingBytes = 194 << 10;

constexpr int threads_for(int columns) { return (columns > kWidestByThreads ? 3 : 4) * kGroupThreads; }

struct Parameters {
  CUtensorMap a_maps[2], b_maps[2], c_map;
  Job<float> job;
  Operand a, b;
  int slots, slot_bytes, b_offset, tails_offset;
  bool half, by_threads, stores_boxes;
};

union Exit {
  Band<float> band;
  Quad boxes[2][16][8];
};

// Where a tile is larger than an operand, its products read on past that, and give sums that are never stored.
struct alignas(1024) Shared {
  std::byte ring[kRingBytes];
  Exit exits[kMultiplyingWaves];
  Signals signals[kMostSlots];
  Barrier landed[kMostSlots];
};

struct Slot {
  FERRY_DEVICE Slot(const Parameters& p, Shared& shared, int number)
      : a(shared.ring + number * p.slot_bytes), b(a + p.b_offset), tails(reinterpret_cast<Quad*>(a + p.tails_offset)) {}
  std::byte *a, *b;
  Quad* tails;
};

template <int kColumns>
struct Halves {
  using Totals = Sums[kColumns / 8];

  static FERRY_DEVICE void copy_boxes(const Parameters& p, Shared& shared) {
    Cursor at;
    for_each_item<kRows, kColumns>(p.job, [&](const Item& item) {
      Boxes of_a{p.a, p.a_maps, item.batch, item.row, item.first},
          of_b{p.b, p.b_maps, item.batch, item.column, item.first};
#pragma unroll 1
      for (int depth = item.depth; depth > 0; depth -= kDepth, at = at.next(p.slots)) {
        Signals& signals = shared.signals[at.slot];
        const Slot slot{p, shared, at.slot};
        signals.empty.wait(at.phase ^ 1);
        signals.full.arrive_expecting((of_a.lines + of_b.lines) * kLineBytes);
        of_b.copy_next(p.b, slot.b, signals.full), of_a.copy_next(p.a, slot.a, signals.full);
      }
    });
  }

  static FERRY_DEVICE void copy_lines(const Parameters& p, Shared& shared) {
    Cursor at;
    for_each_item<kRows, kColumns>(p.job, [&](const Item& item) {
      Copier<kRows> of_a{p.a, item.batch, item.row, item.first};
      Copier<kColumns> of_b{p.b, item.batch, item.column, item.first};
#pragma unroll 1
      for (int depth = item.depth; depth > 0; depth -= kDepth, at = at.next(p.slots)) {
        const Slot slot{p, shared, at.slot};
        shared.signals[at.slot].empty.wait(at.phase ^ 1);
        of_a.copy_next(p.a, slot.a, slot.tails, depth), of_b.copy_next(p.b, slot.b, slot.tails + p.a.lines, depth);
        shared.landed[at.slot].arrive_after_copies();
      }
    });
    hopper::finish_copies();
  }

  // A thread takes a line, and the lines of one stage follow on from those of the last.
  static FERRY_DEVICE void align_lines(const Parameters& p, Shared& shared) {
    const int of_a = p.a.unaligned ? p.a.lines : 0, all = of_a + (p.b.unaligned ? p.b.lines : 0);
    int line = int(threadIdx.x % kGroupThreads);
    Cursor at;
    for_each_item<kRows, kColumns>(p.job, [&](const Item& item) {
#pragma unroll 1
      for (int depth = item.depth; depth > 0; depth -= kDepth, at = at.next(p.slots)) {
        const Slot slot{p, shared, at.slot};
        shared.landed[at.slot].wait(at.phase);
#pragma unroll 1
        for (; line < all; line += kGroupThreads) {
          const bool in_a = line < of_a;
          (in_a ? p.a : p.b)
              .align_line(in_a ? slot.a : slot.b, slot.tails + (in_a ? 0 : p.a.lines), item.batch,
                          in_a ? line : line - of_a);
        }
        line -= (all + kWaveWidth - 1) / kWaveWidth * kWaveWidth;
        line &= kGroupThreads - 1;
        hopper::share_with_engines();
        shared.signals[at.slot].full.arrive();
      }
    });
  }

  template <bool kTurned>
  static FERRY_DEVICE std::uint64_t describe(const std::byte* stage, int step) {
    return kTurned ? hopper::describe_columns(stage, kBlockBytes) + step * 16 * 8
                   : hopper::describe_rows(stage) + 2 * step;
  }

  static FERRY_DEVICE void give_back(const Parameters& p, Shared& shared, int slot) {
    if (lane() < p.job.cluster) shared.signals[slot].empty.arrive_in(lane());
  }

  // The switches are a's and b's `turned`, and `half`.
  template <bool... kSwitches>
  static FERRY_DEVICE void multiply(const Parameters& p, Shared& shared, int group, int depth, Cursor& at,
                                    Totals& sums) {
    if constexpr (constexpr int kKnown = sizeof...(kSwitches); kKnown < 3) {
      if (kKnown == 0 ? p.a.turned : kKnown == 1 ? p.b.turned : p.half)
        return multiply<kSwitches..., true>(p, shared, group, depth, at, sums);
      multiply<kSwitches..., false>(p, shared, group, depth, at, sums);
    } else {
      constexpr bool kIs[] = {kSwitches...};
      int held = 0;
#pragma unroll 1
      for (int done = 0; done < depth; done += kDepth, held = at.slot, at = at.next(p.slots)) {
        const Slot slot{p, shared, at.slot};
        shared.signals[at.slot].full.wait(at.phase);
        hopper::begin_products();
#pragma unroll
        for (int step = 0; step < kDepth / 16; ++step)
          hopper::multiply_shared<kColumns, kSwitches...>(sums, describe<kIs[0]>(slot.a + group * kBlockBytes, step),
                                                          describe<kIs[1]>(slot.b, step), done + step > 0);
        hopper::commit_products();
        hopper::wait_products<1>();
        if (done > 0) give_back(p, shared, held);
      }
      hopper::wait_products<0>();
      hopper::settle<kColumns>(sums);
      give_back(p, shared, held);
    }
  }

  // `turn` counts the wave's boxes.
  template <bool kHalf>
  static FERRY_DEVICE void store_boxes(const Parameters& p, Exit& exit, const Corner& at, const Totals& sums,
                                       int& turn) {
    const float alpha = p.job.out.alpha;
#pragma unroll
    for (int first = 0; first < kColumns; first += 64) {
      if (first >= at.columns) break;
      auto& box = exit.boxes[turn++ & 1];
      hopper::wait_stores<1>();
      __syncwarp();
#pragma unroll
      for (int j = 0; j < 8; j += 2) {
        Quad words;
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          const float* pair = sums[first / 8 + j + w / 2].value + w % 2 * 2;
          words.word[w] = pack(kHalf, alpha * pair[0], alpha * pair[1]);
        }
        hopper::store_matrices(&box[lane() % 16][hopper::swizzled(j + lane() / 16, lane())], words);
      }
      hopper::share_with_engines();
      __syncwarp();
      if (lane() == 0) hopper::store_box(p.c_map, 2 * (at.column + first), at.row, at.matrix, box);
    }
  }

  static FERRY_DEVICE void store_bands(const Parameters& p, Exit& exit, const Corner& at, const Totals& sums) {
#pragma unroll 1
    for (int left = 0; left < lesser(at.columns, kColumns); left += 64) {
#pragma unroll
      for (int first = 0; first < kColumns; first += 64) {
        if (first != left) continue;
#pragma unroll
        for (int j = 0; j < 8; ++j) exit.band.take(j, sums[first / 8 + j], p.job.out.alpha);
      }
      exit.band.store(p.job.out, {at.matrix, at.row, at.column + left, at.rows, lesser(at.columns - left, 64)});
    }
  }

  static FERRY_DEVICE void work(const Parameters& p, Shared& shared) {
    const int wave = agreed(wave_index() - 4 * kFirstMultiplier);
    Cursor at;
    int turn = 0;
    for_each_item<kRows, kColumns>(p.job, [&](const Item& item) {
      if (item.row + wave / 4 * 64 >= p.job.m) {
        for (int done = 0; done < item.depth; done += kDepth, at = at.next(p.slots))
          shared.signals[at.slot].full.wait(at.phase), give_back(p, shared, at.slot);
        return;
      }
      Totals sums;
      multiply<>(p, shared, wave / 4, item.depth, at, sums);
      const int row = item.row + 16 * wave;
      const Corner corner{item.matrix, row, item.column, lesser(p.job.m - row, 16), p.job.n - item.column};
      if (corner.rows <= 0) return;
      if (!p.stores_boxes) return store_bands(p, shared.exits[wave], corner, sums);
      if (p.half) return store_boxes<true>(p, shared.exits[wave], corner, sums, turn);
      store_boxes<false>(p, shared.exits[wave], corner, sums, turn);
    });
    hopper::wait_stores<0>();
  }
};

template <int kColumns>
__global__ __launch_bounds__(threads_for(kColumns), 1) void multiply_tiles(const __grid_constant__ Parameters p) {
  using Loop = Halves<kColumns>;
  auto& shared = dynamic_shared<Shared>();
  if (threadIdx.x < kMostSlots) {
    shared.landed[threadIdx.x].initialise(kGroupThreads);
    shared.signals[threadIdx.x].full.initialise(p.by_threads ? kGroupThreads : 1);
    shared.signals[threadIdx.x].empty.initialise(kMultiplyingWaves * p.job.cluster);
    hopper::share_with_engines();
  }
  if (threadIdx.x == 2 * kWaveWidth && p.stores_boxes) hopper::prefetch_map(p.c_map);
  if (threadIdx.x / 2 == kWaveWidth / 2 && !p.by_threads) hopper::prefetch_map(lane() ? p.b_maps[0] : p.a_maps[0]);
  const bool paired = p.job.cluster > 1;
  paired ? hopper::meet_cluster() : barrier();
  begin_kernel();
  if (const int role = agreed(int(threadIdx.x / kGroupThreads)); role == kCopier) {
    hopper::shrink_registers<72>();
    if (kColumns <= kWidestByThreads && p.by_threads) Loop::copy_lines(p, shared);
    if (!p.by_threads && threadIdx.x == 0) Loop::copy_boxes(p, shared);
  } else if (kColumns <= kWidestByThreads && role == kAligner) {
    hopper::shrink_registers<72>();
    if (p.by_threads) Loop::align_lines(p, shared);
  } else {
    hopper::grow_registers<(kColumns > kWidestByThreads ? 216 : 184)>();
    Loop::work(p, shared);
  }
  __syncwarp();
  if (paired) hopper::leave_cluster(), hopper::await_cluster();
}

template <int kNumber = 0>
void launch(Pass& pass, int tile, const Parameters& p) {
  if constexpr (kNumber < std::size(kTilesOfHalves)) {
    if (tile != kNumber) return launch<kNumber + 1>(pass, tile, p);
    constexpr int kColumns = kTilesOfHalves[kNumber].columns;
    pass.launch("gemm", multiply_tiles<kColumns>, p.job.shape(pass, threads_for(kColumns), sizeof(Shared)), p);
  }
}

}  // namespace

void multiply_halves(Pass& pass, const GemmCall& g, const Plan& plan, void* partial) {
  const int columns = kTilesOfHalves[plan.tile].columns;
  Parameters p{.job = Job<float>::of(g, plan, partial),
               .a = Operand::of(g.a, kRows, 1),
               .b = Operand::of(g.b.transpose(1, 2), columns, plan.cluster),
               .half = g.a.type() == Type::f16,
               .by_threads = plan.by_threads};
  const auto room = [](Index bytes) { return int(round_up(bytes, 1024)); };
  p.b_offset = room(p.a.lines * kLineBytes), p.tails_offset = p.b_offset + room(p.b.lines * kLineBytes);
  p.slot_bytes = p.tails_offset + (p.a.unaligned || p.b.unaligned ? room((p.a.lines + p.b.lines) * sizeof(Quad)) : 0);
  p.slots = lesser(kRingBytes / p.slot_bytes, kMostSlots);
  const auto describe = [&](const Operand& of, CUtensorMap* maps) {
    maps[0] = of.map(g.a.extent(0), p.job.k, of.lines);
    if (!of.turned && of.last_lines < of.lines) maps[1] = of.map(g.a.extent(0), p.job.k, of.last_lines);
  };
  if (!p.by_threads) describe(p.a, p.a_maps), describe(p.b, p.b_maps);
  const View& c = g.c;
  p.stores_boxes = !partial && stores_boxes(g);
  if (p.stores_boxes)
    p.c_map = hopper::tensor_map(c.data(), {2 * c.extent(2), c.extent(1), c.extent(0)},
                                 {2 * c.stride(1), 2 * c.stride(0)}, kLineBytes, 16);
  launch(pass, plan.tile, p);
}

}  // namespace ferry::tuned::gemms
