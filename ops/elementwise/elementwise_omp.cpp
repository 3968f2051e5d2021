#include "offload/omp/vector.hpp"
#include "ops/elementwise/kernels.hpp"

namespace ferry {

void swiglu_omp(const Launch& launch, const ConstView& gate_view, const ConstView& up_view, const View& out_view,
                Glu glu) {
  if (launch.has_host_loops()) return swiglu_on_host(launch, gate_view, up_view, out_view, glu);
  const float slope = glu.slope, limit = glu.limit, offset = glu.offset;
  const Index columns = gate_view.extent(1);
  const Index gate_stride = gate_view.stride(0), up_stride = up_view.stride(0), out_stride = out_view.stride(0);
  const Type from = gate_view.type(), to = out_view.type();
  const void *gate = gate_view.data(), *up = up_view.data();
  void* out = out_view.data();
  const bool aligned = rows_aligned(gate_view, up_view, out_view);
  const Grid grid = launch.grid(gate_view.extent(0) * Segment::per_row(columns));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(gate, up, out)
  for (Index id = 0; id < lanes; ++id) {
    const Segment piece{wave::item(id), columns};
    sweep(piece.begin, piece.end, aligned, wave::lane(id), [&](auto width, Index j) {
      const auto g = load(width, from, gate, piece.row * gate_stride + j);
      const auto u = load(width, from, up, piece.row * up_stride + j);
      const Glu same{slope, limit, offset};
      store(to, out, piece.row * out_stride + j,
            each(g, [&](float v) { return same.gated(v); }) * each(u, [&](float v) { return same.passed(v); }));
    });
  }
}

void embed_omp(const Launch& launch, const ConstView& table_view, const ConstView& id_view, const View& out_view) {
  if (launch.has_host_loops()) return embed_on_host(launch, table_view, id_view, out_view);
  const Index vocabulary = table_view.extent(0), columns = table_view.extent(1);
  const Index table_stride = table_view.stride(0), out_stride = out_view.stride(0);
  const Type from = table_view.type(), to = out_view.type();
  const void* table = table_view.data();
  const auto* ids = static_cast<const std::int32_t*>(id_view.data());
  void* out = out_view.data();
  const bool wide = from != Type::f16 && rows_aligned(table_view, out_view);
  const Grid grid = launch.grid(id_view.extent(0) * Segment::per_row(columns));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(table, ids, out)
  for (Index id = 0; id < lanes; ++id) {
    const Segment piece{wave::item(id), columns};
    const Index token = ids[piece.row];
    const bool known = token >= 0 && token < vocabulary;
    sweep(piece.begin, piece.end, wide, wave::lane(id), [&]<class Width>(Width width, Index j) {
      typename Width::Values values{};
      if constexpr (Width::kCount > 1) {
        if (known) values = load(width, from, table, token * table_stride + j);
      } else {
        if (known) values = read_number(from, table, token * table_stride + j);
      }
      store(to, out, piece.row * out_stride + j, values);
    });
  }
}

}  // namespace ferry
