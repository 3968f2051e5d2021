#include <cmath>

#include "offload/omp/vector.hpp"
#include "ops/streams/kernels.hpp"

namespace ferry {
namespace {

// C, with zeros past the last stream. Its size is fixed so that it stays in registers.
class MixingMatrix {
 public:
  template <class Logit>
  FERRY_INLINE MixingMatrix(int n, float eps, Logit logit) : eps_(eps) {
    FERRY_UNROLL for (int i = 0; i < kMostStreams; ++i) {
      float peak = -kInfinity, sum = 0;
      FERRY_UNROLL for (int j = 0; j < kMostStreams; ++j) {
        at[i][j] = j < n ? logit(lesser(i, n - 1), j) : -kInfinity, peak = greater(peak, at[i][j]);
      }
      FERRY_UNROLL for (float& entry : at[i]) sum += entry = std::exp(entry - peak);
      FERRY_UNROLL for (int j = 0; j < kMostStreams; ++j) at[i][j] = i < n && j < n ? at[i][j] / sum + eps : 0;
    }
  }

  template <bool kRows>
  FERRY_INLINE void divide() {
    FERRY_UNROLL for (int line = 0; line < kMostStreams; ++line) {
      float sum = 0;
      FERRY_UNROLL for (int i = 0; i < kMostStreams; ++i) sum += kRows ? at[line][i] : at[i][line];
      const float factor = 1 / (sum + eps_);
      FERRY_UNROLL for (int i = 0; i < kMostStreams; ++i)(kRows ? at[line][i] : at[i][line]) *= factor;
    }
  }

  float at[kMostStreams][kMostStreams] = {};

 private:
  float eps_;
};

}  // namespace

// One wave a token. Its lanes share the squares, and all then find the same weights.
void weigh_streams_omp(const Launch& launch, const ConstView& stream_view, const ConstView& projected_view,
                       const HyperConnection& connection, const View& pre_view, const View& mix_view) {
  const int n = int(stream_view.extent(1)), rounds = int(connection.rounds);
  const Index width = n * stream_view.extent(2), stride = projected_view.stride(0);
  const Type type = stream_view.type();
  const bool aligned = rows_aligned(stream_view);
  const void* streams = stream_view.data();
  const auto *projected = static_cast<const float*>(projected_view.data()),
             *base = static_cast<const float*>(connection.base.data()),
             *scale = static_cast<const float*>(connection.scale.data());
  auto *pre = static_cast<float*>(pre_view.data()),
       *mix = projected_view.extent(1) > n ? static_cast<float*>(mix_view.data()) : nullptr;
  const float norm_eps = connection.norm_eps, eps = connection.eps;
  const Grid grid = launch.grid(stream_view.extent(0));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(streams, projected, base, scale, pre, mix)
  for (Index id = 0; id < lanes; ++id) {
    const Index token = wave::item(id);
    const int lane = wave::lane(id);
    float squares = 0;
    sweep_ahead(
        width, aligned, lane, [&](auto step, Index j) { return load(step, type, streams, token * width + j); },
        [&](auto, Index, auto values) { squares += total(values * values); });
    squares = wave::sum(squares, lane);
    if (lane > 0) continue;
    // Squares that overflow give NaN, which `generate` reports.
    const float inverse = 1 / std::sqrt(squares / float(width) + norm_eps) + 0 * squares;
    const auto logit = [&](int part, int row) {
      return scale[part] * (projected[token * stride + row] * inverse) + base[row];
    };
    for (int i = 0; i < n; ++i) pre[token * n + i] = 1 / (1 + std::exp(-logit(0, i))) + eps;
    if (!mix) continue;
    float* own = mix + token * (n + n * n);
    for (int j = 0; j < n; ++j) own[j] = 2 / (1 + std::exp(-logit(1, n + j)));
    MixingMatrix c{n, eps, [&](int i, int j) { return logit(2, 2 * n + n * i + j); }};
    c.divide<false>();
#pragma GCC unroll 1
    for (int round = 1; round < rounds; ++round) c.divide<true>(), c.divide<false>();
    FERRY_UNROLL for (int e = 0; e < kMostStreams * kMostStreams; ++e) {
      if (const int i = e / kMostStreams, j = e % kMostStreams; i < n && j < n) own[n + n * i + j] = c.at[i][j];
    }
  }
}

void add_to_streams_omp(const Launch& launch, const ConstView& y_view, const ConstView& mix_view,
                        const View& stream_view) {
  const int n = int(stream_view.extent(1));
  const Index hidden = stream_view.extent(2);
  const Type type = stream_view.type();
  const bool aligned = rows_aligned(y_view, stream_view) && hidden % 8 == 0;
  const void* y = y_view.data();
  const auto* mix = static_cast<const float*>(mix_view.data());
  void* streams = stream_view.data();
  const Grid grid = launch.grid(stream_view.extent(0) * Segment::per_row(hidden));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(y, mix, streams)
  for (Index id = 0; id < lanes; ++id) {
    const Segment segment{wave::item(id), hidden};
    const float* own = mix + segment.row * (n + n * n);
    sweep(segment.begin, segment.end, aligned, wave::lane(id), [&]<class Width>(Width width, Index column) {
      const auto place = [&](int stream) { return (segment.row * n + stream) * hidden + column; };
      typename Width::Values before[kMostStreams];
      FERRY_UNROLL for (int i = 0; i < kMostStreams; ++i) before[i] =
          load(width, type, streams, place(lesser(i, n - 1)));
      const auto added = load(width, type, y, segment.row * hidden + column);
      for (int j = 0; j < n; ++j) {
        auto sum = added * own[j];
        FERRY_UNROLL for (int i = 0; i < kMostStreams; ++i) {
          if (i < n) sum += before[i] * own[n + n * i + j];
        }
        store(type, streams, place(j), sum);
      }
    });
  }
}

}  // namespace ferry
