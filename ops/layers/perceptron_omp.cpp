#include "offload/omp/team.hpp"
#include "ops/arithmetic/evaluate.hpp"
#include "ops/layers/perceptron.hpp"

namespace ferry {
namespace {

template <class Real>
struct PerceptronKernel {
  static constexpr int kThreads = 256, kRegisters = 128, kHeld = (team::kMostMemory - 1024) / 2 / sizeof(Real);
  using Four = matrix::Values<Real, 4>;

  struct Port {
    Elements array;
    Index features, row, column;
  };
  struct Arguments {
    Port x, out;
    const PerceptronStage* stages;
    const Real* values;
    Index stage_count, rows, tile;  // the last is a multiple of 4
  };
  struct Memory {
    alignas(16) Real held[2][kHeld];
  };

  static FERRY_INLINE Four load_four(const Real* from) {
    Quad quads[sizeof(Four) / 16];
    FERRY_UNROLL for (unsigned i = 0; i < sizeof quads / 16; ++i) quads[i] = load_quad(from + i * 2);
    return __builtin_bit_cast(Four, quads);
  }

  // Neighbouring lanes follow the array's shorter stride.
  static FERRY_INLINE std::pair<unsigned, unsigned> row_and_feature(const Port& port, unsigned tile, unsigned e) {
    const auto features = unsigned(port.features);
    return port.row < port.column ? std::pair{e % tile, e / tile} : std::pair{e / features, e % features};
  }

  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index item, unsigned thread) {
    const auto tile = unsigned(a.tile);
    const Index first = item * tile;
    unsigned turn = 0;
    for (unsigned e = thread; e < tile * a.x.features; e += kThreads) {
      const auto [row, feature] = row_and_feature(a.x, tile, e);
      memory.held[0][feature * tile + row] =
          a.x.array.template get<Real>(lesser(first + row, a.rows - 1) * a.x.row + feature * a.x.column);
    }
    for (const PerceptronStage* stage = a.stages; stage < a.stages + a.stage_count; ++stage) {
      team::barrier();
      if (stage->weights < 0) {
        apply(*stage, a.values, tile, memory.held[turn], thread);
      } else {
        multiply(*stage, a.values + stage->weights, tile, memory.held[turn], memory.held[turn ^ 1], thread);
        turn ^= 1;
      }
    }
    team::barrier();
    for (unsigned e = thread; e < tile * a.out.features; e += kThreads) {
      const auto [row, feature] = row_and_feature(a.out, tile, e);
      if (first + row < a.rows)
        a.out.array.write((first + row) * a.out.row + feature * a.out.column, 0, 1,
                          &memory.held[turn][feature * tile + row]);
    }
  }

  // A thread takes four outputs of four rows.
  static FERRY_INLINE void multiply(const PerceptronStage& stage, const Real* weights, unsigned tile, const Real* from,
                                    Real* to, unsigned thread) {
    const auto inputs = unsigned(stage.inputs), pitch = unsigned(stage.outputs + 3) & ~3U;
    const bool relu = stage.relu;
#pragma GCC unroll 1
    for (unsigned unit = thread; unit < pitch * tile / 16; unit += kThreads) {
      const unsigned output = unit / (tile / 4) * 4, row = unit % (tile / 4) * 4;
      const Four bias = load_four(weights + inputs * pitch + output);
      Real sums[4][4] = {};
#pragma GCC unroll 8
      for (unsigned k = 0; k < inputs; ++k) {
        const Four w = load_four(weights + k * pitch + output), x = load_four(from + k * tile + row);
        FERRY_UNROLL for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] += w.value[i / 4] * x.value[i % 4];
      }
      FERRY_UNROLL for (int i = 0; i < 16; ++i) {
        const Real sum = sums[i / 4][i % 4] + bias.value[i / 4];
        to[(output + i / 4) * tile + row + i % 4] = relu && sum < 0 ? 0 : sum;
      }
    }
  }

  static FERRY_INLINE void apply(const PerceptronStage& stage, const Real* values, unsigned tile, Real* held,
                                 unsigned thread) {
    const Formula formula = stage.formula;
#pragma GCC unroll 1
    for (unsigned e = thread; e < tile * unsigned(stage.outputs); e += kThreads) {
      Real inputs[Formula::kInputs] = {held[e]};
      FERRY_UNROLL for (int i = 1; i < Formula::kInputs; ++i) {
        if (i < stage.inputs) inputs[i] = values[stage.vectors[i] + e / tile];
      }
      held[e] = evaluate(formula, inputs);
    }
  }
};

template <class Real>
void launch_perceptron(const Launch& launch, const PerceptronCall& c) {
  using K = PerceptronKernel<Real>;
  const auto port = [](const ConstView& view) {
    return typename K::Port{Elements::of(view), view.extent(1), view.stride(0), view.stride(1)};
  };
  const Index rows = c.x.extent(0), most = lesser<Index>(K::kHeld / round_up(c.widest, 4) / 4 * 4, 256);
  const Index tile = lesser(round_up(ceil_div(rows, 2 * launch.compute_units), 4), most);
  team::launch<K>(
      launch, ceil_div(rows, tile),
      {port(c.x), port(c.out), c.stages, static_cast<const Real*>(c.values.data()), c.stage_count, rows, tile});
}

}  // namespace

// On a GPU each tile reads all the weights again. Wide layers over many rows are better served by `gemm`, whose
// launches then cost little. On the host a few rows would leave the vectors empty.
bool perceptron_pays(const Launch& launch, Index rows, Index widest, Index weight_count) {
  if (widest > kWidestPerceptron) return false;
  if (launch.has_teams()) return widest <= 128 || double(rows) * double(weight_count) <= 0x1p30;
  return launch.has_host_loops() && (rows >= 4 || weight_count <= 8192);
}

void perceptron_omp(const Launch& launch, const PerceptronCall& call) {
  if (launch.has_host_loops()) return perceptron_on_host(launch, call);
  (call.values.type() == Type::f64 ? launch_perceptron<double> : launch_perceptron<float>)(launch, call);
}

}  // namespace ferry
