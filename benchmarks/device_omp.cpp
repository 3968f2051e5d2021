#include "benchmarks/device.hpp"

#include "benchmarks/hash.hpp"
#include "benchmarks/host_ceilings.hpp"
#include "benchmarks/through_vulkan.hpp"
#include "offload/omp/team.hpp"

namespace ferry::bench {
namespace {

// The sum of four uniform numbers from a hash of the seed and the index, with variance 1.
inline float near_normal(std::uint64_t seed, Index index) {
  const std::uint64_t z = hash(seed, index);
  const auto sum = int((z & 0xFFFF) + (z >> 16 & 0xFFFF) + (z >> 32 & 0xFFFF) + (z >> 48));
  return float(sum - 2 * 0xFFFF) * (1.7320508f / 65536);
}

template <class T>
double matrix_products(const Context& ctx, float* out) {
  constexpr int kProducts = 1 << 21, kChains = 8;  // multiply-adds in each of a wave's chains
  const Launch launch = launch_on(ctx);
  const Index waves = (sizeof(T) == 2 ? 32 : 2) * launch.waves_to_fill();
  const Grid grid = launch.grid(waves);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(out)
  for (Index id = 0; id < lanes; ++id) {
    using M = team::MmaFor<T>;
    typename M::Run runs[M::kRuns];
    for (auto& run : runs)
      for (auto& word : run.value) word = 0x3C003C00 | (std::uint32_t(hash(3, id % 16)) & 0x807F807F);
    typename M::Sums chains[kChains] = {};
    FERRY_UNROLL for (int c = 0; c < kChains; ++c) chains[c].value[0] = float(c);
    for (int round = 0; round < kProducts / (M::kRows * M::kColumns * M::kDepth); ++round) {
      FERRY_UNROLL for (auto& chain : chains) M::multiply_add(chain, runs, runs[0]);
    }
    FERRY_UNROLL for (auto& chain : chains) if (chain.value[0] == -1)* out = 1;
  }
  return 2.0 * kProducts * kChains * double(waves);
}

}  // namespace

void fill(Context& ctx, const View& array, std::uint64_t seed, float deviation, float mean) {
  if (ctx.device().is_vulkan()) return fill_on_vulkan(ctx, array, seed, deviation, mean);
  const bool ones = mean != mean;
  const Index count = ones ? array.bytes() : array.size();
  const Type type = array.type();
  auto* bytes = static_cast<std::uint8_t*>(array.data());
  const Grid grid = launch_on(ctx).grid(Segment::per_row(count));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(bytes)
  for (Index id = 0; id < lanes; ++id) {
    const Segment piece{wave::item(id), count};
    for (Index i = piece.begin + wave::lane(id); i < piece.end; i += wave::kWidth) {
      const float value = ones ? 0 : mean + deviation * near_normal(seed, i);
      if (ones) {
        bytes[i] = 0xFF;
      } else if (type == Type::e2m1x2) {
        bytes[i] = std::uint8_t(to_e2m1(value) | to_e2m1(deviation * near_normal(~seed, i)) << 4);
      } else if (type == Type::f64) {
        reinterpret_cast<double*>(bytes)[i] = value * (1 + 0x1p-24 * near_normal(~seed, i));
      } else if (type == Type::e8m0) {
        bytes[i] = std::uint8_t((bits_of(value) + 0x400000) >> 23);
      } else {
        write_number(type, bytes, i, value);
      }
    }
  }
}

void read_all(Context& ctx, const ConstView& array, const View& sink) {
  if (ctx.device().is_vulkan()) return read_on_vulkan(ctx, array, sink);
  if (!ctx.device().is_gpu()) {
    *static_cast<std::uint32_t*>(sink.data()) = read_on_host(array.data(), array.bytes(), ctx.info().compute_units);
    return;
  }
  constexpr Index kBatch = 8;
  const Index piece = ctx.info().wave_width > 1 ? kBatch * ctx.info().wave_width : 4096;  // in units of 16 bytes
  const auto* quads = static_cast<const Quad*>(array.data());
  auto* out = static_cast<std::uint32_t*>(sink.data());
  const Grid grid = launch_on(ctx).grid(array.bytes() / 16 / piece);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(quads, out)
  for (Index id = 0; id < lanes; ++id) {
    Quad sum{};
    for (Index j = wave::lane(id); j < piece; j += kBatch * wave::kWidth) {
      FERRY_UNROLL for (Index i = 0; i < kBatch; ++i) sum += quads[wave::item(id) * piece + j + i * wave::kWidth];
    }
    if (sum[0] == 1 && sum[1] == 2 && sum[2] == 3 && sum[3] == 4) *out = 1;
  }
}

double multiply_adds(const Context& ctx, Type type, const View& sink) {
  auto* out = static_cast<float*>(sink.data());
  const bool gpu = ctx.info().wave_width > 1;
  if (gpu && type != Type::f32) return (type == Type::f64 ? matrix_products<double> : matrix_products<bf16>)(ctx, out);
  if (type == Type::f64) return multiply_adds(ctx, Type::f32, sink) / 2;
  if (!ctx.device().is_gpu()) return multiply_on_host(out, ctx.info().compute_units);
  constexpr int kChains = 4;
  const int rounds = gpu ? 4096 : 65536;
  const Launch launch = launch_on(ctx);
  const Grid grid = launch.grid(8 * launch.waves_to_fill());
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(out)
  for (Index id = 0; id < lanes; ++id) {
    Floats chains[kChains];
    FERRY_UNROLL for (int c = 0; c < kChains; ++c) chains[c] = Floats{1, 2, 3, 4, 5, 6, 7, 8} * float(id + c + 1);
    const float step = 1 / float(id + 2);
    for (int round = 0; round < rounds; ++round) {
      FERRY_UNROLL for (Floats& chain : chains) chain = chain * step + step;
    }
    if (total(chains[0] + chains[1] + chains[2] + chains[3]) < 0) *out = 1;
  }
  return 2.0 * 8 * kChains * rounds * double(lanes);
}

}  // namespace ferry::bench
