#include "ops/host/best.hpp"
#include "ops/host/keys.hpp"
#include "ops/host/rows.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {
namespace {

using host::Part;

constexpr Index kKeys = 48, kHeads = 64, kWidest = 512, kKeysAnItem = 16 * kKeys;

// A lane is a head, so the keys are the product's broadcast operand.
void score_keys(const host::RealLoops<float>& loops, const ScoresCall& call, Index token, Index begin) {
  const Keys all = call.paging.keys(token);
  const Index end = lesser(begin + kKeysAnItem, lesser(all.count, call.scores.extent(1)));
  if (begin >= end) return;
  const Index heads = call.q.extent(1), width = call.q.extent(2), key_pitch = round_up(width, loops.lanes);
  const CacheKind kind = kind_of(call.cache);
  const auto* cache = static_cast<const std::byte*>(call.cache.data());
  alignas(64) float q[kWidest * kHeads], keys[kKeys * kWidest], dots[kKeys * kHeads], weights[kHeads],
      sums[kKeysAnItem] = {};
  Index slots[kKeysAnItem];
  const std::byte* rows[kKeysAnItem + kKeys] = {};
  for (Index s = 0; s < end - begin; ++s)
    slots[s] = greater(all.slot(begin + s), 0),
    rows[s] = kind == CacheKind::wide ? cache + slots[s] * width * size_of(call.cache.type()) : nullptr;

  for (Index head = 0; head < heads && call.paging.pages > 0; head += kHeads) {
    const Index count = lesser(kHeads, heads - head), pitch = round_up(count, loops.lanes);
    const host::Panels<float> packed{q, pitch, loops.panel};
    loops.pack(Part::of(call.q).after(token * call.q.stride(0)).at(head).transposed(), width, count, packed, 0);
    loops.pack(Part::of(call.weights).at(token, head), 1, count, {weights, pitch, loops.panel}, 0);
    for (Index s = 0; s < end - begin; s += kKeys) {
      const Index length = lesser(kKeys, end - begin - s);
      if (kind == CacheKind::wide) {
        loops.gather(call.cache.type(), rows + s, rows + s + kKeys, length, width, keys, key_pitch);
      } else {
        host::unpack_keys({cache, kind, width, call.paging.page_size, Type::f32}, slots + s, length, width, keys,
                          key_pitch);
      }
      loops.multiply(Part::of(keys, key_pitch), packed, length, count, width, dots, pitch, false);
      loops.finish(Part::of(dots, 0), 1, length * pitch, {.out = Part::of(dots, 0), .activation = Activation::relu});
      loops.dots(Part::of(weights, 0), Part::of(dots, pitch), 1, length, count, sums + s, 0, true);
    }
  }
  float* scores = static_cast<float*>(call.scores.data()) + token * call.scores.stride(0);
  for (Index s = begin; s < end; ++s) scores[s] = all.slot(s) >= 0 ? sums[s - begin] * call.scale : -kInfinity;
}

}  // namespace

bool index_scores_on_host(const Launch& launch, const ScoresCall& call) {
  if (!launch.has_host_loops() || call.q.extent(2) > kWidest || call.q.size() == 0) return false;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const Index columns = lesser(call.scores.extent(1), call.paging.most_keys());
  const Index pieces = ceil_div(columns, kKeysAnItem), items = call.q.extent(0) * pieces;
#pragma omp parallel for num_threads(threads_for(launch, items, double(call.q.size()) * double(columns) / 8)) \
    schedule(dynamic)
  for (Index item = 0; item < items; ++item) score_keys(loops, call, item / pieces, item % pieces * kKeysAnItem);
  return true;
}

bool top_k_on_host(const Launch& launch, const TopKCall& call, const Pass& pass) {
  const Index k = call.positions.extent(1), columns = call.scores.extent(1);
  if (!launch.has_host_loops() || k > host::Best::kMost) return false;
  if (!pass.launches || k == 0) return true;
  const auto& loops = host::instruction_set(launch.isa)->in<float>();
  const auto* lengths = static_cast<const std::int32_t*>(call.lengths.data());
  host::share_rows(launch, call.scores.extent(0), columns, false, 2, [&](Index first, Index rows, Index, Index) {
    for (Index i = first; i < first + rows; ++i) {
      const host::Best best{loops, Part::of(call.scores).at(i), lengths ? clamp_index(lengths[i], 0, columns) : columns,
                            k};
      auto* out = static_cast<std::int32_t*>(call.positions.data()) + i * k;
      std::fill(std::transform(best.begin(), best.end(), out, candidate_index), out + k, -1);
    }
  });
  return true;
}

}  // namespace ferry
