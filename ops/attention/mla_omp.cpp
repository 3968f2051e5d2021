// Portable MLA for any sizes. A wave takes a few heads of one token and one split of its keys, a wave's width of keys
// at a time: each lane scores one key, and then adds its own columns of all those keys to a running softmax.
#include <cmath>

#include "ops/attention/host.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/common/key_dots.hpp"

namespace ferry {
namespace {

constexpr Index kColumns = 512;  // of the output, in one wave's registers; a larger rank takes several waves

Index choose_splits(const Launch& launch, const MlaCall& call) {
  const Index waves = call.q.extent(0) * ceil_div(call.q.extent(1), kHeadsAtOnce);
  const Index fewest_keys = launch.wave_width == 1 ? 256 : 2 * launch.wave_width;
  return clamp_index(lesser(launch.waves_to_fill() / greater<Index>(waves, 1), call.paging.most_keys() / fewest_keys),
                     1, 64);
}

// Where `attend` writes: the call's own results, unless the keys are split.
struct Partials {
  Partials(const MlaCall& call, Index splits, Carver& carver) : out(call.out), lse(call.lse) {
    if (splits == 1) return;
    const Index tokens = out.extent(0), heads = out.extent(1), rank = out.extent(2);
    out = {carver.take<float>(splits * tokens * heads * rank), {splits, tokens, heads, rank}};
    lse = {carver.take<float>(splits * tokens * heads), {splits, tokens, heads}};
  }
  View out, lse;
};

// The softmax of kHeadsAtOnce heads over the keys so far, and this lane's columns of their weighted sums.
template <class Width>
struct Running {
  static constexpr int kStep = wave::kWidth * Width::kCount, kPieces = kColumns / kStep;

  // Turns this lane's scores into terms of the softmax. What was summed before is scaled to the new maximum.
  FERRY_INLINE void weigh(float (&scores)[kHeadsAtOnce], int lane) {
    FERRY_UNROLL for (int h = 0; h < kHeadsAtOnce; ++h) {
      if (const float peak = wave::max(scores[h], lane); peak > largest[h]) {
        const float shrink = std::exp(largest[h] - peak);
        largest[h] = peak;
        mass[h] *= shrink;
        FERRY_UNROLL for (int i = 0; i < kPieces; ++i) sums[h][i] *= shrink;
      }
      scores[h] = scores[h] == -kInfinity ? 0 : std::exp(scores[h] - largest[h]);
      mass[h] += scores[h];
    }
  }

  // From this lane's first column on.
  template <class Format>
  FERRY_INLINE void add(const Format& format, typename Format::Key key, int column, int rank,
                        const float (&terms)[kHeadsAtOnce]) {
    constexpr int kTogether = wave::kWidth > 1 ? lesser(kPieces, 2) : 1;  // loads in flight
    FERRY_UNROLL for (int first = 0; first < kPieces; first += kTogether) {
      if (first > 0 && column + first * kStep >= rank) break;
      typename Width::Values values[kTogether];
      FERRY_UNROLL for (int i = 0; i < kTogether; ++i) values[i] =
          format.entries(key, lesser(column + (first + i) * kStep, rank - Width::kCount));
      FERRY_UNROLL for (int i = 0; i < kTogether * kHeadsAtOnce; ++i)
          sums[i % kHeadsAtOnce][first + i / kHeadsAtOnce] += values[i / kHeadsAtOnce] * terms[i % kHeadsAtOnce];
    }
  }

  float largest[kHeadsAtOnce] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity}, mass[kHeadsAtOnce] = {};
  typename Width::Values sums[kHeadsAtOnce][kPieces] = {};
};

// Writes out [splits, tokens, heads, rank] and lse [splits, tokens, heads], which may be null.
template <class Format>
void attend(const Launch& launch, const MlaCall& call, Index splits, Type out_type, void* out, float* lse) {
  using Width = typename Format::Width;
  const Index tokens = call.q.extent(0), heads = call.q.extent(1), width = call.q.extent(2), rank = call.out.extent(2);
  const Index head_groups = ceil_div(heads, kHeadsAtOnce), column_groups = ceil_div(rank, kColumns);
  const float scale = call.scale;
  const void *q = call.q.data(), *cache = call.cache.data();
  const Type type = call.q.type();
  const CacheKind kind = kind_of(call.cache);
  FERRY_UNPACK_PAGING(call.paging);
  const Grid grid = launch.grid(tokens * splits * column_groups * head_groups);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk)                                                         \
    is_device_ptr(q, cache, out, lse, table, lengths, starts) FERRY_MANY_REGISTERS
  for (Index id = 0; id < lanes; ++id) {
    // Neighbouring waves take the same keys, and find them in the cache.
    const int lane = wave::lane(id);
    const Index rest = wave::item(id) / head_groups, token = rest / column_groups / splits;
    const auto head = int(wave::item(id) % head_groups * kHeadsAtOnce), split = int(rest / column_groups % splits);
    const auto column = int(rest % column_groups * kColumns + lane * Width::kCount);
    const Keys keys = FERRY_REPACK_PAGING.keys(token);
    const Index share = round_up(ceil_div(keys.count, splits), wave::kWidth);
    const auto end = std::uint32_t(lesser((split + 1) * share, keys.count));

    const Format format{cache, kind, width, page_size, type};
    // The waves that share keys start at different columns, so that each waits for memory only once.
    const int start = wave::kWidth > 1 ? int(head / kHeadsAtOnce % 8 * (width / 64) * 8) : 0;
    Running<Width> running;
    for (auto first = std::uint32_t(lesser<Index>(split * share, end)); first < end; first += wave::kWidth) {
      const std::int32_t slot = first + lane < end ? keys.slot(first + lane) : -1;
      // A missing key is added with the weight 0 as one that is there, so that no condition parts the loads.
      const std::int32_t stand_in = wave::max(slot, lane), added = slot >= 0 ? slot : stand_in;
      if (stand_in < 0) continue;
      float scores[kHeadsAtOnce] = {};
      key_dots(format, slot, lane, q, (token * heads + head) * width, int(heads - head), int(width), start, scores);
      FERRY_UNROLL for (float& score : scores) score = slot >= 0 ? score * scale : -kInfinity;
      running.weigh(scores, lane);
#pragma GCC unroll 2
      for (int owner = 0; owner < wave::kWidth; ++owner) {
        const std::int32_t row = wave::shuffle(added, owner);
        float terms[kHeadsAtOnce];
        FERRY_UNROLL for (int h = 0; h < kHeadsAtOnce; ++h) terms[h] = wave::shuffle(scores[h], owner);
        running.add(format, format.key(row), column, int(rank), terms);
      }
    }

    FERRY_UNROLL for (int h = 0; h < kHeadsAtOnce; ++h) {
      if (head + h >= heads) break;
      const Index result = (split * tokens + token) * heads + head + h;
      const float mass = wave::sum(running.mass[h], lane), inverse = mass == 0 ? 0 : 1 / mass;
      if (lse && column == 0) lse[result] = mass == 0 ? -kInfinity : running.largest[h] + std::log(mass);
      FERRY_UNROLL for (int i = 0; i < running.kPieces; ++i) {
        if (column + i * running.kStep >= rank) break;
        store(out_type, out, result * rank + column + i * running.kStep, running.sums[h][i] * inverse);
      }
    }
  }
}

HostAttention as_one_key_head(const MlaCall& call) {
  const ConstView slots = call.cache.reshape({1, call.cache.extent(0) * call.cache.extent(1), 1, call.cache.extent(2)});
  return {{as_one_sequence(call.q), slots, {}, call.scale, true, as_one_sequence(call.out), call.paging},
          kind_of(call.cache),
          static_cast<float*>(call.lse.data())};
}

}  // namespace

void mla_omp(const Launch& launch, const MlaCall& call, Pass& pass) {
  if (attend_on_host(launch, as_one_key_head(call), pass)) return;
  const Index of_teams = latent::splits_for(launch, call),
              splits = of_teams > 0 ? of_teams : choose_splits(launch, call);
  const Partials parts{call, splits, pass.carver};
  if (!pass.launches) return;
  if (of_teams > 0) {
    latent::attend(launch, call, splits, parts.out, parts.lse);
  } else {
    const bool wide =
        call.q.extent(2) % 8 == 0 && call.out.extent(2) % 8 == 0 && rows_aligned(call.q, call.cache, call.out);
    with_key_format(call.q, call.cache, wide, [&]<class Format>(std::type_identity<Format>) {
      attend<Format>(launch, call, splits, parts.out.type(), parts.out.data(), static_cast<float*>(parts.lse.data()));
    });
  }
  if (splits > 1) merge_attention_omp(launch, {parts.out, parts.lse, call.out, call.lse});
}

}  // namespace ferry
