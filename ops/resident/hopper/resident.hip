// The resident kernel with a warpgroup of helpers.
#define FERRY_WORKING_THREADS 256
// clang-format off
#include "offload/arch/fresh_index.hpp"
#include "ops/resident/hopper/ring_feed.hpp"
#include "ops/resident/tuned/steps.hpp"
// clang-format on

#include <vector>

namespace ferry {
namespace resident {
namespace {

static_assert(kThreads == FERRY_WORKING_THREADS);

FERRY_DEVICE const Maps& maps_of(const ResidentCall& p, int stage) { return reinterpret_cast<const Maps*>(p.notes)[stage]; }

// In lane i, the matrix of term i. A bad id reads the last.
FERRY_DEVICE Word await_matrices(const ResidentCall& p, const Stage& stage, const Item& item, Word era) {
  const Product& product = stage.as<Product>();
  if (!product.ids) return item.batch;
  Word word = 0;
  for (Word polls = p.patience; polls > 0; --polls) {
    word = flag_load(stage.inputs[1].words + item.own_id(product)) ^ tag_of(era, stage.inputs[1].stage);
    if (!ballot(word > 0xFFFF) || (polls % kLooksAside == 0 && ballot(flag_load(&p.control->failed) != 0))) break;
  }
  return lesser<Word>(word, product.matrices - 1);
}

// The next stage and its maps are fetched while this one is copied.
FERRY_DEVICE void copy_weights(const ResidentCall& p, int wave) {
  Feed::Copier copier{shared().feed, wave, p.knobs[0]};
  Stage& stage = shared().stages[2 + wave];
  Word epoch = 1;
  const auto fetch = [&](int index) {
    if (index >= p.count) return Quad{};
    const Quad quad = load_quad(reinterpret_cast<const Quad*>(p.stages + index) + lesser(lane(), kStageQuads - 1));
    if (lane() < 4) {
      const CUtensorMap& map = maps_of(p, index).values[lane()];
      if (epoch == 1) hopper::acquire_map(map);
      hopper::prefetch_map(map);
    }
    return quad;
  };
  do {
    int index = own_stage<kProducts>(p, 0);
    Quad ahead = fetch(index);
#pragma unroll 1
    while (index < p.count) {
      wave_barrier();
      if (lane() < kStageQuads) reinterpret_cast<Quad*>(&stage)[lane()] = ahead;
      wave_barrier();
      const int next = own_stage<kProducts>(p, index + 1);
      ahead = fetch(next);
      const Product product = stage.as<Product>();
      const Word first = first_item(stage.first_worker);
#pragma unroll 1
      for (int line = lane(); product.gain && first == 0 && line < product.slices << product.width_shift; line += kWaveWidth)
        prefetch(product.gain + 64 * line);
#pragma unroll 1
      for (Word number = first; number < Word(stage.items); number += workers()) {
        const Item item{product, int(number)};
        copier.copy(product, maps_of(p, index), item, await_matrices(p, stage, item, era_of(p, epoch)));
      }
      index = next;
    }
  } while (next_step_follows(p, epoch++));
}

__global__ __launch_bounds__(kAllThreads, 1) void resident_steps(const __grid_constant__ ResidentCall p) {
  if (!takes_part(p)) return;
  if (const int helper = agreed(wave_index()) - kWaves; helper >= 0) {
    hopper::shrink_registers<88>();
    return helper < Feed::kCopiers ? copy_weights(p, helper) : Feed::run_publisher(shared().feed);
  }
  hopper::grow_registers<208>();
  run_steps(p);
}

Maps maps_for(const Product& p) {
  Maps maps;
  for (int m = 0; m < 2; ++m) {
    maps.scales[m] = maps.values[m] =
        hopper::tensor_map<4>(p.values[m], {kSliceBytes, p.rows, p.slices, p.matrices},
                              {p.row_stride, kSliceBytes, p.matrix_stride}, {kSliceBytes, p.band_rows, p.across, 1});
    if (p.box_bytes > 0)
      maps.scales[m] = hopper::tensor_map(p.scales[m], {8 * p.slices, p.rows, p.matrices},
                                          {p.scale_row_stride, p.scale_matrix_stride}, p.box_bytes, p.band_rows);
  }
  return maps;
}

void write_notes(const ResidentCall& call, void* stream) {
  std::vector<Maps> notes(call.count);
  for (int i = 0; i < call.count; ++i)
    if (call.unnoted[i].kind == Kind::product) notes[i] = maps_for(call.unnoted[i].as<Product>());
  hip::check(cudaMemcpyAsync(call.notes, notes.data(), notes.size() * sizeof(Maps), cudaMemcpyHostToDevice,
                             static_cast<hip::Stream>(stream)),
             "copying the resident step's maps");
}

}  // namespace
}  // namespace resident

namespace tuned {
Decline resident_steps(Pass& pass, const ResidentCall& call) {
  using namespace resident;
  if (!pass.launches) return nullptr;
  if (call.unnoted) write_notes(call, pass.stream);
  hip::launch("resident", resident::resident_steps, {call.workgroups, kAllThreads, sizeof(Shared)}, pass.stream, call);
  return nullptr;
}
}  // namespace tuned

}  // namespace ferry
