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

FERRY_DEVICE const Maps& maps_of(const ResidentCall& p, int stage) {
  return reinterpret_cast<const Maps*>(p.notes)[stage];
}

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
  Feed::Copier copier{shared().feed, wave};
  Stage& stage = shared().stages[2 + wave];
  Word epoch = 1;
  const auto fetch = [&](int index) {
    if (index >= p.count) return Quad{};
    const Quad quad = fetch_stage(p, index);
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
      keep_stage(2 + wave, ahead);
      wave_barrier();
      const int next = own_stage<kProducts>(p, index + 1);
      ahead = fetch(next);
      const Product product = stage.as<Product>();
      const Word first = first_item(stage), stride = stride_of(stage);
#pragma unroll 1
      for (int line = lane(); product.gain && first == 0 && line < product.slices << product.width_shift;
           line += kWaveWidth)
        prefetch(product.gain + 64 * line);
#pragma unroll 1
      for (Word number = first; number < Word(stage.items); number += stride) {
        const Item item{product, int(number)};
        copier.copy(product, maps_of(p, index), item, await_matrices(p, stage, item, era_of(p, epoch)));
      }
      index = next;
    }
  } while (next_step_follows(p, epoch++));
}

// This stage has much to load before its input comes, and flags that have long been set.
FERRY_DEVICE bool clear_the_way(const ResidentCall& p, const Stage& stage, const Duty& duty, Word epoch) {
  const Need need = lane() < kMostNeeds ? stage.needs[lane()] : Need{};
  const Word seen = need.items > 0 ? flag_load(flag_of(p, need.stage)) : 0;
  tuned::streams::Projector::prefetch_weights(stage.as<tuned::streams::Streams>(), duty.first);
  const bool is_clear = !ballot(std::int32_t(seen - epoch * need.items) < 0);
  return acquire(), is_clear;
}

// The clerk spares the workers all that is not their data. While they run a stage it publishes the one before, and gets
// the next one ready.
FERRY_DEVICE void serve_as_clerk(const ResidentCall& p) {
  Word epoch = 1;
  const auto prepare = [&](int copy, int index, const Quad& quad) {
    keep_stage(copy, quad);
    wave_barrier();
    Duty duty = duty_in(shared().stages[copy], index);
    if (index < p.count && shared().stages[copy].kind == Kind::project_streams)
      duty.is_clear = clear_the_way(p, shared().stages[copy], duty, epoch);
    if (lane() == 0) shared().duties[copy] = duty;
    return (shared().stages[copy].items - duty.first - 1) / duty.stride + 1;
  };
  do {
    int running = -1, index = own_stage(p, 0);
    Word items = 0, following = prepare(0, index, fetch_stage(p, index));
#pragma unroll 1
    for (int copy = 1;; copy ^= 1) {
      const int next = own_stage(p, index + 1);
      const Quad ahead = fetch_stage(p, next);
      Feed::meet_clerk();
      if (running >= 0 && lane() == 0 && shared().trouble == 0) release(), flag_add(flag_of(p, running), items);
      if (index >= p.count) break;
      running = index, items = following, index = next;
      following = prepare(copy, index, ahead);
    }
  } while (next_step_follows(p, epoch++));
}

FERRY_DEVICE void run_items(Visit& turn, Duty duty, Feed& feed) {
  turn.index = duty.index;
  begin_stage(turn);
  if (duty.is_clear) turn.has_waited = true, turn.stamp(&Stamps::ready);
  const auto kind = Kind(uniform(int(turn.stage().kind)));
#pragma unroll 1
  for (;; barrier()) {
    run_first_item(turn, kind, duty, feed);
    duty.first += duty.stride;
    if (duty.first >= Word(uniform(turn.stage().items))) return;
    if (kind == Kind::product) duty.item = {turn.stage().as<Product>(), int(duty.first)};
  }
}

FERRY_DEVICE void run_step(Visit& turn, Feed& feed) {
  Feed::meet_clerk();
#pragma unroll 1
  for (turn.copy = 0; turn.call.count > shared().duties[turn.copy].index; turn.copy ^= 1) {
    run_items(turn, shared().duties[turn.copy], feed);
    Feed::meet_clerk();
    turn.stamp(&Stamps::end);
  }
}

__global__ __launch_bounds__(kAllThreads, 1) void resident_steps(const __grid_constant__ ResidentCall p) {
  if (!takes_part(p)) return;
  if (const int helper = agreed(wave_index()) - kWaves; helper >= 0) {
    hopper::shrink_registers<88>();
    return helper < Feed::kCopiers ? copy_weights(p, helper) : serve_as_clerk(p);
  }
  hopper::grow_registers<208>();
  run_steps(p);
}

Maps maps_for(const Product& p) {
  Maps maps;
  for (int m = 0; m < 2; ++m) {
    maps.scales[m] = maps.values[m] =
        p.spans.groups > 0 ? hopper::tensor_map(p.values[m], {16, 1, 1}, {16, 16}, 16, 1) :  // only ever prefetched
            hopper::tensor_map<4>(p.values[m], {kSliceBytes, p.rows, p.slices, p.matrices},
                                  {p.row_stride, kSliceBytes, p.matrix_stride},
                                  {kSliceBytes, p.band_rows, p.across, 1});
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
