#include "ops/common/key_dots.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {
namespace {

// One lane a key.
template <class Format>
void score_keys(const Launch& launch, const ScoresCall& call) {
  const Index heads = call.q.extent(1), width = call.q.extent(2), q_stride = call.q.stride(0);
  const Index stride = call.scores.stride(0), columns = lesser(call.scores.extent(1), call.paging.most_keys());
  const Index piece = greater(launch.wave_width, 32), pieces = ceil_div(columns, piece);
  const void *q = call.q.data(), *cache = call.cache.data();
  const Type type = call.q.type();
  const CacheKind kind = kind_of(call.cache);
  const float scale = call.scale, *weights = static_cast<const float*>(call.weights.data());
  auto* scores = static_cast<float*>(call.scores.data());
  FERRY_UNPACK_PAGING(call.paging);
  const Grid grid = launch.grid(call.q.extent(0) * pieces);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk)                                                         \
    is_device_ptr(q, weights, cache, scores, table, lengths, starts) FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    const Index token = wave::item(id) / pieces, begin = wave::item(id) % pieces * piece;
    const int lane = wave::lane(id);
    const Keys keys = FERRY_REPACK_PAGING.keys(token);
    const Format format{cache, kind, width, page_size, type};
    const Index end = lesser(begin + piece, lesser(keys.count, columns));
    for (Index s = begin + lane; s - lane < end; s += wave::kWidth) {
      const std::int32_t slot = s < end ? keys.slot(s) : -1;
      float sum = 0;
      for (Index head = 0; head < heads; head += kHeadsAtOnce) {
        float dots[kHeadsAtOnce] = {};
        key_dots(format, slot, lane, q, token * q_stride + head * width, int(heads - head), int(width), 0, dots);
        FERRY_UNROLL for (int h = 0; h < kHeadsAtOnce; ++h) {
          if (head + h < heads) sum += weights[token * heads + head + h] * greater(dots[h], 0.0f);
        }
      }
      if (s < end) scores[token * stride + s] = slot >= 0 ? sum * scale : -kInfinity;
    }
  }
}

}  // namespace

void index_scores_omp(const Launch& launch, const ScoresCall& call) {
  if (index_scores_on_host(launch, call)) return;
  with_key_format(call.q, call.cache, call.q.extent(2) % 8 == 0 && rows_aligned(call.q, call.cache),
                  [&]<class Format>(std::type_identity<Format>) { score_keys<Format>(launch, call); });
}

}  // namespace ferry
