// Ordinary attention. A wave takes one head of one query, a wave's width of keys at a time: each lane scores one key,
// and then adds its own columns of all those keys' values to a running softmax.
#include <cmath>

#include "offload/omp/real.hpp"
#include "ops/attention/multi_head.hpp"

namespace ferry {
namespace {

constexpr int kValueColumns = 128;  // in one wave's registers; wider values take several waves

template <class T>
FERRY_INLINE RealOf<T> head_dot(const T* q, const T* key, Index width) {
  RealOf<T> sums[8] = {};
  Index j = 0;
#pragma GCC unroll 1
  for (; j + 8 <= width; j += 8) {
    FERRY_UNROLL for (int i = 0; i < 8; ++i) sums[i] += real_at(q + j, i) * real_at(key + j, i);
  }
#pragma GCC unroll 1
  for (; j < width; ++j) sums[0] += real_at(q, j) * real_at(key, j);
  return ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
}

template <class T>
void attend_heads(const Launch& launch, const MultiHeadCall& call) {
  using Real = RealOf<T>;
  const Index queries = call.q.extent(1), heads = call.q.extent(2), width = call.q.extent(3), keys = call.k.extent(1);
  const Index group = heads / call.k.extent(2), values = call.v.extent(3), runs = ceil_div(values, kValueColumns);
  const Index q_batch = call.q.stride(0), q_token = call.q.stride(1), q_head = call.q.stride(2);
  const Index k_batch = call.k.stride(0), k_token = call.k.stride(1), k_head = call.k.stride(2);
  const Index v_batch = call.v.stride(0), v_token = call.v.stride(1), v_head = call.v.stride(2);
  const Index out_batch = call.out.stride(0), out_token = call.out.stride(1), out_head = call.out.stride(2);
  const auto *q = static_cast<const T*>(call.q.data()), *k = static_cast<const T*>(call.k.data());
  const auto* v = static_cast<const T*>(call.v.data());
  void* out = call.out.data();
  const auto scale = Real(call.scale);
  const bool causal = call.causal;
  FERRY_UNPACK_PAGING(call.paging);
  const Grid grid = launch.grid(call.q.extent(0) * queries * heads * runs);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(q, k, v, out, table, lengths, starts)     \
    FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    constexpr int kOwn = kValueColumns / wave::kWidth;
    const int lane = wave::lane(id);
    const Index row = wave::item(id) / runs, token = row / heads, batch = token / queries;
    const Index column = (wave::item(id) - row * runs) * kValueColumns + lane, head = row - token * heads;
    const Index query = token - batch * queries, key_head = head / group;
    const Keys paged = table ? FERRY_REPACK_PAGING.keys(query) : Keys{};
    const Index seen = table ? paged.count : causal ? query + 1 + keys - queries : keys;
    const int own = int(lesser<Index>(ceil_div(greater<Index>(values - column, 0), wave::kWidth), kOwn));
    const int used = wave::kWidth == 1 ? own : kOwn;  // a GPU needs a constant, and the host a short loop

    Real largest = -Real(kInfinity), mass = 0, sums[kOwn] = {};
    for (Index first = 0; first < seen; first += wave::kWidth) {
      const Index slot = first + lane >= seen ? -1 : table ? paged.slot(first + lane) : first + lane;
      const Real score = slot < 0 ? -Real(kInfinity)
                                  : scale * head_dot(q + (batch * q_batch + query * q_token + head * q_head),
                                                     k + (batch * k_batch + slot * k_token + key_head * k_head), width);
      if (const Real peak = wave::max(score == score ? score : largest, lane); peak > largest) {
        const Real shrink = std::exp(largest - peak);
        largest = peak, mass *= shrink;
        for (int i = 0; i < used; ++i) sums[i] *= shrink;
      }
      const Real weight = score == -Real(kInfinity) ? 0 : std::exp(score - largest);
      mass += weight;
#pragma GCC unroll 2
      for (int owner = 0; owner < wave::kWidth; ++owner) {
        const Index from = wave::shuffle(slot, owner),
                    start = batch * v_batch + from * v_token + key_head * v_head + column;
        const Real term = wave::shuffle(weight, owner);
        if (from < 0) continue;
        for (int i = 0; i < used; ++i)
          if (wave::kWidth == 1 || i < own) sums[i] += term * real_at(v + start, i * wave::kWidth);
      }
    }
    mass = wave::sum(mass, lane);
    const Index start = batch * out_batch + query * out_token + head * out_head + column;
    for (int i = 0; i < used; ++i)
      if (i < own) write_real(type_of<T>(), out, start + i * wave::kWidth, mass == 0 ? 0 : sums[i] / mass);
  }
}

}  // namespace

void multi_head_omp(const Launch& launch, const MultiHeadCall& call) {
  if (call.out.size() > 0) with_stored_type(call.q.type(), [&]<class T>(T) { attend_heads<T>(launch, call); });
}

}  // namespace ferry
