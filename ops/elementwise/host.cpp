#include <cstring>

#include "ops/elementwise/kernels.hpp"
#include "ops/host/rows.hpp"

namespace ferry {

void swiglu_on_host(const Launch& launch, const ConstView& gate, const ConstView& up, const View& out, Glu glu) {
  using host::Part;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  host::share_rows(launch, out.extent(0), out.extent(1), true, 2, [&](Index i, Index rows, Index j, Index columns) {
    loops.swiglu(Part::of(gate).at(i, j), Part::of(up).at(i, j), rows, columns, glu, Part::of(out).at(i, j));
  });
}

// A surrogate's rows may be far shorter than a vector. Those with no gaps between them are joined, under a bias that
// repeats.
void bias_activate_on_host(const Launch& launch, const ConstView& x, const ConstView& bias, Activation activation,
                           const View& out) {
  using host::Part;
  constexpr Index kNarrow = 128, kJoined = 16;
  const Index width = x.extent(1), bytes = width * size_of(x.type());
  if (x.size() == 0) return;
  const Index joined = width < kNarrow && x.contiguous() && out.contiguous() ? kJoined : 1;
  alignas(64) std::byte repeated[kNarrow * kJoined * sizeof(double)];
  Part biases = Part::of(bias);
  if (bias && joined > 1) {
    for (Index i = 0; i < joined; ++i) std::memcpy(repeated + i * bytes, bias.data(), bytes);
    biases.data = repeated;
  }
  host::with_loops(launch, x.type(), [&](const auto& loops) {
    host::share_rows(launch, x.extent(0), width, true, 2, [&](Index i, Index rows, Index j, Index columns) {
      const auto run = [&](Index first, Index count, Index together) {
        Part from = Part::of(x).at(first, j), to = Part::of(out).at(first, j);
        from.row *= together, to.row *= together;
        loops.finish(from, count, together * columns, {.out = to, .bias = biases.at(0, j), .activation = activation});
      };
      run(i, rows / joined, joined);
      if (const Index rest = rows % joined) run(i + rows - rest, 1, rest);
    });
  });
}

void embed_on_host(const Launch& launch, const ConstView& table, const ConstView& id_view, const View& out) {
  using host::Part;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const auto* ids = static_cast<const std::int32_t*>(id_view.data());
  const Part all = Part::of(table), outs = Part::of(out);
  const Index vocabulary = table.extent(0);
  constexpr Index kRowsAhead = 4, kBytesAhead = 512;
  if (out.size() == 0) return;
  host::share_rows(
      launch, out.extent(0), out.extent(1), true, 0.5, [&](Index first, Index rows, Index j, Index columns) {
        for (Index i = first; i < first + rows; ++i) {
          const Part to = outs.at(i, j);
          // The processor's own prefetches take some lines to find a new row.
          if (const Index later = ids[lesser(i + kRowsAhead, first + rows - 1)]; later >= 0 && later < vocabulary)
            for (Index byte = 0; byte < lesser(columns * all.size() + 63, kBytesAhead); byte += 64)
              __builtin_prefetch(all.at(later, j).data + byte);
          if (ids[i] < 0 || ids[i] >= vocabulary) {
            std::memset(to.data, 0, columns * to.size());
          } else if (const Part from = all.at(ids[i], j); from.type == to.type) {
            std::memcpy(to.data, from.data, columns * to.size());
          } else {
            loops.finish(from, 1, columns, {to});
          }
        }
      });
}

}  // namespace ferry
