#include <cmath>

#include "offload/omp/vector.hpp"
#include "ops/attention/kernels.hpp"

namespace ferry {
namespace {

template <class Values>
FERRY_INLINE Values shuffled(Values values, int source) {
  return each(values, [source](float own) FERRY_INLINED { return wave::shuffle(own, source); });
}

}  // namespace

// A wave takes a piece of a head. With many parts its lanes stand only a few abreast, and share the parts.
void merge_attention_omp(const Launch& launch, const MergeCall& call) {
  const Index count = call.parts.extent(0), rows = call.out.extent(0) * call.out.extent(1), rank = call.out.extent(2);
  const Type part_type = call.parts.type(), type = call.out.type();
  const void* parts = call.parts.data();
  const auto* part_lse = static_cast<const float*>(call.part_lse.data());
  void* out = call.out.data();
  auto* lse = static_cast<float*>(call.lse.data());
  const bool aligned = rank % 8 == 0 && rows_aligned(call.parts, call.out);
  const int abreast = count > 8 ? lesser(launch.wave_width, 4) : launch.wave_width;
  const Index length = launch.wave_width == 1 ? rank : abreast * (aligned ? 8 : 1), pieces = ceil_div(rank, length);
  const Grid grid = launch.grid(rows * pieces);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(parts, part_lse, out, lse)
  for (Index id = 0; id < lanes; ++id) {
    const Index row = wave::item(id) / pieces, begin = (wave::item(id) - row * pieces) * length;
    const int lane = wave::lane(id);
    const auto has_keys = [&](Index s) { return std::abs(part_lse[s * rows + row]) != kInfinity; };
    float largest = -kInfinity, mass = 0;
    for (Index s = lane; s < count; s += wave::kWidth)
      if (has_keys(s)) largest = greater(largest, part_lse[s * rows + row]);
    largest = wave::max(largest, lane);
    const auto weight = [&](Index s) { return std::exp(part_lse[s * rows + row] - largest); };
    for (Index s = lane; s < count; s += wave::kWidth) mass += has_keys(s) ? weight(s) : 0;
    mass = wave::sum(mass, lane);
    if (lse && lane == 0 && begin == 0) lse[row] = mass == 0 ? -kInfinity : largest + std::log(mass);
    const auto merge = [&]<class Width, class T>(Width width, const T* from) FERRY_INLINED {
      constexpr int kInFlight = wave::kWidth > 1 ? 4 : 1;
      const int step = wave::kWidth / abreast;
      for (Index left = begin; left < begin + length; left += abreast * Width::kCount) {
        const Index j = left + (lane & (abreast - 1)) * Width::kCount;
        typename Width::Values sum{};
        for (Index first = lane / abreast; first < count; first += kInFlight * step) {
          typename Width::Values values[kInFlight];
          float its[kInFlight];
          FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) {
            const Index place = lesser(first + i * step, count - 1) * rows + row;
            its[i] = part_lse[place], values[i] = load(width, from + place * rank + lesser(j, rank - Width::kCount));
          }
          FERRY_UNROLL for (int i = 0; i < kInFlight; ++i) {
            const bool counts = first + i * step < count && std::abs(its[i]) != kInfinity;
            const float factor = std::exp(its[i] - largest);
            sum += counts ? values[i] * factor : typename Width::Values{};
          }
        }
        for (int mask = abreast; mask < wave::kWidth; mask *= 2) sum += shuffled(sum, lane ^ mask);
        if (lane < abreast && j < rank) store(type, out, row * rank + j, sum * (mass == 0 ? 0 : 1 / mass));
      }
    };
    const auto* floats = static_cast<const float*>(parts);
    const auto* halves = static_cast<const bf16*>(parts);
    if (part_type == Type::f32) {
      aligned ? merge(Wide{}, floats) : merge(Single{}, floats);
    } else {
      aligned ? merge(Wide{}, halves) : merge(Single{}, halves);
    }
  }
}

}  // namespace ferry
