#include "offload/omp/wave.hpp"
#include "ops/common/turn.hpp"
#include "ops/rope/kernels.hpp"

namespace ferry {

// A wave takes a few heads of one token and a lane takes a pair, so that one sine and cosine serve those heads.
void rope_omp(const Launch& launch, const ConstView& x_view, const ConstView& position_view, const Rope& rotation,
              const View& out_view) {
  if (rope_on_host(launch, x_view, position_view, rotation, out_view)) return;
  constexpr Index kHeads = 8;
  const Index heads = x_view.extent(1), pairs = x_view.extent(2) / 2, groups = ceil_div(heads, kHeads);
  const Index x_token = x_view.stride(0), x_head = x_view.stride(1);
  const Index out_token = out_view.stride(0), out_head = out_view.stride(1);
  const Pairing pairing = rotation.pairing;
  const float magnitude = rotation.magnitude;
  const Type type = x_view.type();
  const void* x = x_view.data();
  void* out = out_view.data();
  const auto* positions = static_cast<const std::int32_t*>(position_view.data());
  const auto* frequencies = static_cast<const float*>(rotation.frequencies.data());
  const Grid grid = launch.grid(x_view.extent(0) * groups);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(x, out, positions, frequencies)
  for (Index id = 0; id < lanes; ++id) {
    const Index token = wave::item(id) / groups, first = wave::item(id) % groups * kHeads;
    for (Index i = wave::lane(id); i < pairs; i += wave::kWidth) {
      const Turn turn{positions[token], frequencies[i], magnitude, pairing, pairs, i};
      for (Index head = first; head < lesser(first + kHeads, heads); ++head) {
        const Index from = token * x_token + head * x_head;
        turn.write(type, out, token * out_token + head * out_head, read_activation(type, x, from + turn.entries[0]),
                   read_activation(type, x, from + turn.entries[1]));
      }
    }
  }
}

}  // namespace ferry
