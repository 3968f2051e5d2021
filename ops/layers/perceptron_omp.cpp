// A team keeps its tile as [row, feature]. Each wave multiplies a part of a layer on the matrix units, with weights
// straight from the cache, and when all have done so their sums take the place of the layer's inputs.
#include "offload/omp/stage.hpp"
#include "ops/arithmetic/evaluate.hpp"
#include "ops/layers/perceptron.hpp"

namespace ferry {
namespace {

constexpr int kWidestInTeams = 256, kPartRows = 32, kHeldBytes = team::kMostMemory - 1024;

// Neighbouring rows start in different halves of the banks.
Index pitch_for(Index widest, Index element_bytes) { return round_up(widest, 16) | 64 / element_bytes; }

template <class Real, bool kWidened>
struct PerceptronKernel {
  using M = team::MmaFor<Real, kWidened>;
  static constexpr int kThreads = 256, kRegisters = 128, kHeld = kHeldBytes / sizeof(Real);
  static constexpr int kPartColumns = wave::kWidth;

  struct Port {
    Elements array;
    Index features, row, column;
  };
  struct Arguments {
    Port x, out;
    const PerceptronStage* stages;
    const Real* values;
    Index stage_count, rows;
    unsigned tile, pitch;
  };
  struct Memory {
    alignas(16) Real held[kHeld];
  };

  // Neighbouring lanes follow the array's shorter stride.
  static FERRY_INLINE std::pair<unsigned, unsigned> row_and_feature(const Port& port, unsigned features, unsigned tile,
                                                                    unsigned e) {
    return port.row < port.column ? std::pair{e % tile, e / tile} : std::pair{e / features, e % features};
  }

  // Features are padded with zeros to a multiple of 16.
  static FERRY_INLINE void run(const Arguments& a, Memory& memory, Index item, unsigned thread) {
    if constexpr (!kWidened || team::kCanWiden) {
      const Index first = item * a.tile;
      const auto rows = unsigned(lesser<Index>(a.tile, a.rows - first)), padded = unsigned(a.x.features + 15) & ~15U;
      for (unsigned e = thread; e < rows * padded; e += kThreads) {
        const auto [row, feature] = row_and_feature(a.x, padded, rows, e);
        memory.held[row * a.pitch + feature] =
            feature < a.x.features ? a.x.array.template get<Real>((first + row) * a.x.row + feature * a.x.column) : 0;
      }
      for (const PerceptronStage* stage = a.stages; stage < a.stages + a.stage_count; ++stage) {
        team::barrier();
        const unsigned own = team::fresh(thread) % kThreads;
        stage->weights < 0 ? apply(a, *stage, rows, memory, own) : multiply(a, *stage, rows, memory, own);
      }
      team::barrier();
      for (unsigned e = thread; e < rows * a.out.features; e += kThreads) {
        const auto [row, feature] = row_and_feature(a.out, unsigned(a.out.features), rows, e);
        a.out.array.write((first + row) * a.out.row + feature * a.out.column, 0, 1,
                          &memory.held[row * a.pitch + feature]);
      }
    }
  }

  static FERRY_INLINE void multiply(const Arguments& a, const PerceptronStage& stage, unsigned rows, Memory& memory,
                                    unsigned thread) {
    const auto inputs = unsigned(stage.inputs), outputs = unsigned(stage.outputs), pitch = (inputs + 16) & ~15U;
    const unsigned lane = thread % wave::kWidth, wave = thread / wave::kWidth,
                   bands = (a.tile + kPartRows - 1) / kPartRows;
    const unsigned top = wave % bands * kPartRows, left = wave / bands * kPartColumns, padded = (outputs + 15) & ~15U;
    const Real* weights = a.values + stage.weights;
    team::Sums<M, kPartRows, kPartColumns> sums;
    const unsigned depth = top < rows && left < outputs ? inputs : 0;
#pragma GCC unroll 1
    for (unsigned k = 0; k < depth; k += M::kDepth) {
      typename M::Run columns[sums.kAcross];
      FERRY_UNROLL for (int j = 0; j < sums.kAcross; ++j) {
        columns[j] =
            mma::load_run<M>(weights + (lesser(left + j * M::kColumns + M::b_row(lane), padded - 1) * pitch + k), lane);
      }
      FERRY_UNROLL for (int i = 0; i < sums.kDown; ++i) {
        if (top + i * M::kRows >= rows) break;
        typename M::Run lines[M::kRuns];
        FERRY_UNROLL for (int r = 0; r < M::kRuns; ++r) {
          lines[r] = mma::load_run<M>(
              memory.held + (lesser(top + i * M::kRows + M::a_row(lane, r), rows - 1) * a.pitch + k), lane);
        }
        FERRY_UNROLL for (int j = 0; j < sums.kAcross; ++j) {
          if (j == 0 || left + j * M::kColumns < outputs) M::multiply_add(sums.parts[i][j], lines, columns[j]);
        }
      }
    }
    const bool relu = stage.relu;
    sums.each(lane, [&](auto& sum, int, int column, int)
                        FERRY_INLINED { sum += weights[lesser(left + column, padded - 1) * pitch + inputs]; });
    team::barrier();
    sums.each(lane, [&](auto sum, int row, int column, int) FERRY_INLINED {
      const auto value = Real(sum);
      if (top + row < rows && left + column < padded)
        memory.held[(top + row) * a.pitch + left + column] =
            left + column >= outputs || (relu && value < 0) ? 0 : value;
    });
  }

  static FERRY_INLINE void apply(const Arguments& a, const PerceptronStage& stage, unsigned rows, Memory& memory,
                                 unsigned thread) {
    const Formula formula = stage.formula;
    const auto features = unsigned(stage.outputs);
    const bool activates = formula.kind(0) == Term::input && formula.index(0) == 0 && formula.kind(1) == Term::unary &&
                           Unary(formula.index(1)) <= Unary::silu && formula.kind(2) == Term::end;
    const auto each = [&](auto change) FERRY_INLINED {
      const unsigned down = kThreads / features, across = kThreads % features;
#pragma GCC unroll 1
      for (unsigned row = thread / features, j = thread % features; row < rows;) {
        Real& held = memory.held[row * a.pitch + j];
        held = change(held, j);
        const bool wraps = j + across >= features;
        row += down + wraps, j += across - (wraps ? features : 0);
      }
    };
    if (activates)
      return each([&](Real x, unsigned) FERRY_INLINED { return activated(Activation(formula.index(1)), x); });
    each([&](Real x, unsigned j) FERRY_INLINED {
      Real inputs[Formula::kInputs] = {x};
      FERRY_UNROLL for (int i = 1; i < Formula::kInputs; ++i) {
        if (i < stage.inputs) inputs[i] = a.values[stage.vectors[i] + j];
      }
      return evaluate(formula, inputs);
    });
  }
};

template <class Real, bool kWidened = false>
void launch_perceptron(const Launch& launch, const PerceptronCall& c) {
  using K = PerceptronKernel<Real, kWidened>;
  const auto port = [](const ConstView& view) {
    return typename K::Port{Elements::of(view), view.extent(1), view.stride(0), view.stride(1)};
  };
  const Index rows = c.x.extent(0), pitch = pitch_for(c.widest, sizeof(Real));
  const Index parts = K::kThreads / launch.wave_width / ceil_div(c.widest, launch.wave_width);
  const Index tile = lesser(round_up(ceil_div(rows, 2 * launch.compute_units), 16),
                            lesser(parts * kPartRows, K::kHeld / pitch / 16 * 16));
  team::launch<K>(launch, ceil_div(rows, tile),
                  {port(c.x), port(c.out), c.stages, static_cast<const Real*>(c.values.data()), c.stage_count, rows,
                   unsigned(tile), unsigned(pitch)});
}

}  // namespace

// A team reads all the weights for each tile, which is too often if that is under a part's rows and there are many. On
// the host a few rows would leave the vectors empty.
bool perceptron_pays(const Launch& launch, Type real, Index rows, Index widest, Index weight_count) {
  if (widest > kWidestPerceptron) return false;
  if (launch.has_teams())
    return widest <= kWidestInTeams && (kPartRows * pitch_for(widest, size_of(real)) * size_of(real) <= kHeldBytes ||
                                        rows <= Index{2} * kPartRows * launch.compute_units);
  return launch.has_host_loops() && (rows >= 4 || weight_count <= 8192);
}

void perceptron_omp(const Launch& launch, const PerceptronCall& call) {
  if (launch.has_host_loops()) return perceptron_on_host(launch, call);
  if (call.values.type() == Type::f64) return launch_perceptron<double>(launch, call);
  (launch.fast_f64 ? launch_perceptron<float, true> : launch_perceptron<float>)(launch, call);
}

}  // namespace ferry
