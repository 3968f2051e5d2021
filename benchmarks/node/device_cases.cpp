// The cases of one device.
#include <ferry/gemm.hpp>

#include <fmt/core.h>

#include <cstdlib>

#include "benchmarks/node/cases.hpp"
#include "offload/integers.hpp"

namespace ferry::bench::node {
namespace {

// Sums of 2^29 products of these stay exact in f64.
constexpr Pattern kDotLeft{4, 13}, kDotRight{5, 13};
// These are exact in bf16, and sums of 4096 of their products in f32.
constexpr Pattern kGemmLeft{6, 7}, kGemmRight{7, 7}, kGemmStale{8, 7};

constexpr const char* kNumberNames[] = {"f64", "f32", "f16", "bf16"};
constexpr Index bytes_of(Number type) { return type == Number::f64 ? 8 : type == Number::f32 ? 4 : 2; }

// Each array is four times the cache, as STREAM asks, if the three then take no more than half of the free memory.
Index stream_count(const Site& site, bool small) {
  const Index bytes = lesser(clamp_index(4 * site.cache_bytes, 1 << 28, Index{1} << 32), site.ctx->free_memory() / 6);
  return small ? 9 * kStreamMultiple : round_up(greater<Index>(bytes / 8, 1), kStreamMultiple);
}

Trial copy_trial(Site& site, Side& side, Index count) {
  const Memory a = filled(site, *site.openmp, count, kFirst), out = filled(site, *site.openmp, count, kStale);
  return {[=, &side] { side.copy(doubles(a), doubles(out), count); },
          [=, &site] { return describe_wrong(count_wrong(*site.ctx, doubles(out), count, kFirst), count); }};
}

Trial triad_trial(Site& site, Side& side, Index count) {
  const Memory a = filled(site, *site.openmp, count, kFirst), b = filled(site, *site.openmp, count, kSecond);
  const Memory out = filled(site, *site.openmp, count, kStale);
  return {[=, &side] { side.triad(doubles(a), doubles(b), doubles(out), count); },
          [=, &site] {
            return describe_wrong(count_wrong(*site.ctx, doubles(out), count, kFirst, kSecond, kTriadFactor), count);
          }};
}

Trial dot_trial(Site& site, Side& side, Index count) {
  const Memory a = filled(site, *site.openmp, count, kDotLeft), b = filled(site, *site.openmp, count, kDotRight);
  const double expected = expected_dot(*site.ctx, count, kDotLeft, kDotRight);
  const auto fault = std::make_shared<std::string>();
  return {[=, &side] {
            if (const double sum = side.dot(doubles(a), doubles(b), count); sum != expected)
              *fault = fmt::format("the sum is {} and not {}", sum, expected);
          },
          [=] { return *fault; }};
}

void add_streams(std::vector<NodeCase>& cases, Site& site, bool small) {
  struct Stream {
    const char* name;
    int arrays, flops;
    Trial (*make)(Site&, Side&, Index);
  };
  const Index count = stream_count(site, small);
  for (const Stream s : {Stream{"copy", 2, 0, copy_trial}, {"triad", 3, 2, triad_trial}, {"dot", 2, 2, dot_trial}})
    for (const Site::Opened& opened : site.sides) {
      Side& side = *opened.side;
      const Index bytes = 8 * count * s.arrays;
      cases.push_back({.site = &site,
                       .name = s.name,
                       .side = side.name(),
                       .kernel = side.kind(),
                       .type = "f64",
                       .shape = {count},
                       .bytes = double(bytes),
                       .flops = double(count * s.flops),
                       .fits_in_cache = bytes <= site.cache_bytes,
                       .prepare = [=, &site, &side] { return s.make(site, side, count); }});
    }
}

void add_latencies(std::vector<NodeCase>& cases, Site& site) {
  for (const bool first : {true, false})
    for (const Site::Opened& opened : site.sides) {
      const auto prepare = [&site, &opened, first] {
        return first ? Trial{nullptr, [&opened] { return opened.fault; }} : site.ticks(*opened.side);
      };
      cases.push_back({.site = &site,
                       .name = first ? "first_call" : "launch",
                       .side = opened.side->name(),
                       .kernel = opened.side->kind(),
                       .type = "f64",
                       .shape = {1},
                       .prepare = prepare,
                       .seconds = first ? std::optional{opened.seconds} : std::nullopt});
    }
}

NodeCase gemm_case(Site& site, Number type, Index size, const char* side, const char* kernel,
                   const std::function<void(const Gemm&)>& multiply) {
  const Number sum = type == Number::f64 ? type : Number::f32;
  const Index count = size * size, bytes = count * (2 * bytes_of(type) + bytes_of(sum));
  const auto prepare = [=, &site] {
    const Memory a = filled(site, *site.openmp, count, kGemmLeft, type);
    const Memory b = filled(site, *site.openmp, count, kGemmRight, type);
    const Memory c = filled(site, *site.openmp, count, kGemmStale, sum);
    const auto product = [=] { return Gemm{type, size, a.get(), b.get(), c.get()}; };
    return Trial{
        [=] { multiply(product()); },
        [=, &site] { return is_product(*site.ctx, product(), kGemmLeft, kGemmRight) ? "" : "the product is wrong"; }};
  };
  return {.site = &site,
          .name = fmt::format("gemm/{}", kNumberNames[int(type)]),
          .side = side,
          .kernel = kernel,
          .type = kNumberNames[int(type)],
          .shape = {size, size, size},
          .bytes = double(bytes),
          .flops = 2 * double(count * size),
          .fits_in_cache = bytes <= site.cache_bytes,
          .prepare = prepare};
}

void multiply_with_ferry(Context& ctx, const Gemm& p) {
  const Index n = p.size;
  gemm(ctx, 1, ConstView{p.a, p.operand_type(), {n, n}, {1, n}}, ConstView{p.b, p.operand_type(), {n, n}}, 0,
       View{p.c, p.sum_type(), {n, n}});
  ctx.synchronize();
}

void add_gemms(std::vector<NodeCase>& cases, Site& site, bool small) {
  // On the host no power of two, whose rows would all fall into one set of the cache.
  const Index size = small ? 256 : site.kind() == "gpu" ? 4096 : site.ctx->info().compute_units > 16 ? 2176 : 640;
  for (const Number type : {Number::f64, Number::f32, Number::f16, Number::bf16}) {
    for (const Site::Opened& opened : site.sides)
      cases.push_back(gemm_case(site, type, size, opened.side->name(), opened.side->kind(),
                                [&opened](const Gemm& product) { opened.side->gemm(product); }));
    // It is fast enough to take the larger size on any host, which it needs to reach its rate.
    cases.push_back(gemm_case(site, type, small ? size : greater<Index>(size, 2176), "ferry", "ferry::gemm",
                              [&site](const Gemm& product) { multiply_with_ferry(*site.ctx, product); }));
    if (site.blas && *site.blas)
      cases.push_back(gemm_case(site, type, size, "blas", site.blas->name(),
                                [&site](const Gemm& product) { site.blas->multiply(product); }));
  }
}

// The data makes the whole trip from the device to the host and back, and one leg of that is timed.
Trial transfer_trial(Site& site, GpuSide& side, Index bytes, bool to_device, bool pinned) {
  const Index count = bytes / 8;
  const Memory from = filled(site, side, count, kFirst), to = filled(site, side, count, kStale);
  const Memory host = pinned ? side.allocate_pinned(bytes) : Memory{std::malloc(bytes), std::free};
  if (!host) throw Error{"out of host memory"};
  side.download((to_device ? from : to).get(), host.get(), bytes);
  const auto up = [=, &side] { side.upload(host.get(), to.get(), bytes); };
  const auto down = [=, &side] { side.download(from.get(), host.get(), bytes); };
  return {[=] { to_device ? up() : down(); },
          [=, &site] {
            if (!to_device) up();
            return describe_wrong(count_wrong(*site.ctx, doubles(to), count, kFirst), count);
          }};
}

void add_transfers(std::vector<NodeCase>& cases, Site& site, bool small) {
  const Index bytes = transfer_bytes(small);
  for (const bool to_device : {true, false})
    for (const bool pinned : {true, false})
      for (GpuSide* side : {site.openmp.get(), static_cast<GpuSide*>(site.native.get())}) {
        if (!side) continue;
        cases.push_back({.site = &site,
                         .name = fmt::format("host_transfer/{}/{}", to_device ? "to_device" : "to_host",
                                             pinned ? "pinned" : "pageable"),
                         .side = side->name(),
                         .kernel = side->kind(),
                         .type = "f64",
                         .shape = {bytes / 8},
                         .bytes = double(bytes),
                         .fits_in_cache = bytes <= site.cache_bytes,
                         .prepare = [=, &site] { return transfer_trial(site, *side, bytes, to_device, pinned); }});
      }
}

}  // namespace

Memory filled(Site& site, GpuSide& owner, Index count, Pattern pattern, Number type) {
  Memory memory = owner.allocate(count * bytes_of(type));
  fill_pattern(*site.ctx, memory.get(), type, count, pattern);
  return memory;
}

std::string describe_wrong(Index wrong, Index count) {
  return wrong == 0 ? "" : fmt::format("{} of {} elements are wrong", wrong, count);
}

void add_device_cases(std::vector<NodeCase>& cases, Site& site, bool small) {
  add_streams(cases, site, small);
  add_latencies(cases, site);
  add_gemms(cases, site, small);
  if (site.ctx->device().is_gpu()) add_transfers(cases, site, small);
}

}  // namespace ferry::bench::node
