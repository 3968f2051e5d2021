// The cases of a Vulkan device. Only Ferry's own operators can reach it.
#include <ferry/buffer.hpp>
#include <ferry/linear.hpp>
#include <ferry/moe.hpp>

#include "benchmarks/hash.hpp"
#include "benchmarks/node/cases.hpp"
#include "offload/numbers.hpp"

namespace ferry::bench::node {
namespace {

// Rows of odd integers from -7 to 7, whose products and sums are exact. After kPeriod they repeat.
class Integers : public Buffer {
 public:
  static constexpr Index kPeriod = 61;

  Integers(Context& ctx, Index rows, Index columns, std::uint64_t seed)
      : Buffer(ctx, Type::bf16, {rows, columns}), seed_(seed) {
    std::vector<bf16> values(kPeriod * columns);
    for (Index i = 0; i < std::ssize(values); ++i) values[i].bits = to_bf16(at(i));
    for (Index first = 0; first < rows; first += kPeriod) {
      const View part = slice(0, first, lesser(kPeriod, rows - first));
      ctx.upload({values.data(), part.extents()}, part);
    }
  }
  float at(Index i) const { return float(hash(seed_, i) % 8 * 2) - 7; }

 private:
  std::uint64_t seed_;
};

Trial product_trial(Context& ctx, Index tokens, Index rows, Index columns) {
  constexpr Index kPeriod = Integers::kPeriod;
  const auto x = std::make_shared<Integers>(ctx, tokens, columns, 1),
             w = std::make_shared<Integers>(ctx, rows, columns, 2);
  const auto out = std::make_shared<Buffer>(ctx, Type::f32, Shape{tokens, rows});
  const auto fault = [=, &ctx] {
    std::vector<float> found(out->size()), expected(lesser(tokens, kPeriod) * kPeriod);
    ctx.download(*out, {found.data(), out->extents()});
    for (Index i = 0; i < std::ssize(expected); ++i)
      for (Index c = 0; c < columns; ++c)
        expected[i] += x->at(i / kPeriod * columns + c) * w->at(i % kPeriod * columns + c);
    Index wrong = 0;
    for (Index i = 0; i < out->size(); ++i)
      wrong += found[i] != expected[i / rows % kPeriod * kPeriod + i % rows % kPeriod];
    return describe_wrong(wrong, out->size());
  };
  return {[=, &ctx] { linear(ctx, *x, {*w}, *out); }, fault};
}

Trial launch_trial(Context& ctx) {
  const auto numbers = std::make_shared<Buffer>(ctx, Type::f32, Shape{2, 1});
  const auto calls = std::make_shared<float>(0);
  ctx.upload({std::array{1.0f, 0.0f}.data(), {2, 1}}, *numbers);
  const View one = numbers->slice(0, 0, 1), sum = numbers->slice(0, 1, 1);
  return {[=, &ctx] { weighted_sum(ctx, one.reshape({1, 1, 1}), one, sum, sum), ++*calls; },
          [=, &ctx] {
            float counted = 0;
            ctx.download(numbers->slice(0, 1, 1), {&counted, {1}});
            return describe_wrong(counted != *calls, 1);
          }};
}

// An upload may return before the device has it all, so it ends with a word's way back.
Trial copies_trial(Context& ctx, Index bytes, bool to_device) {
  const auto sent = std::make_shared<std::vector<Index>>(bytes / 8),
             back = std::make_shared<std::vector<Index>>(bytes / 8);
  for (Index i = 0; i < bytes / 8; ++i) (*sent)[i] = Index(hash(3, i));
  const auto there = std::make_shared<Buffer>(ctx, Type::i64, Shape{bytes / 8});
  const auto up = [=, &ctx] { ctx.upload({sent->data(), {bytes / 8}}, *there); };
  const auto down = [=, &ctx](Index count) { ctx.download(there->slice(0, 0, count), {back->data(), {count}}); };
  if (!to_device) up();
  return {[=] { to_device ? up(), down(1) : down(bytes / 8); },
          [=] { return down(bytes / 8), std::string{*back == *sent ? "" : "the data came back changed"}; }};
}

}  // namespace

void add_vulkan_cases(std::vector<NodeCase>& cases, Site& site, bool small) {
  Context& ctx = *site.ctx;
  const auto add = [&](const char* name, const char* kernel, const char* type, std::vector<Index> shape, Index bytes,
                       double flops, std::function<Trial()> prepare) {
    cases.push_back({.site = &site,
                     .name = name,
                     .side = "vulkan",
                     .kernel = kernel,
                     .type = type,
                     .shape = std::move(shape),
                     .bytes = double(bytes),
                     .flops = flops,
                     .fits_in_cache = bytes <= site.cache_bytes,
                     .prepare = std::move(prepare)});
  };
  const Index size = small ? 128 : site.kind() == "gpu" ? 4096 : 512;
  const Index rows = small ? 99 : lesser(4 * site.cache_bytes, ctx.free_memory() / 2) / 2 / 4096,
              copied = transfer_bytes(small);
  add("matvec/bf16", "ferry::linear", "bf16", {rows, 4096}, 2 * rows * 4096, 2.0 * double(rows) * 4096,
      [=, &ctx] { return product_trial(ctx, 1, rows, 4096); });
  add("launch", "ferry::weighted_sum", "f32", {1}, 0, 0, [&ctx] { return launch_trial(ctx); });
  add("gemm/bf16", "ferry::linear", "bf16", {size, size, size}, 8 * size * size, 2.0 * double(size * size * size),
      [=, &ctx] { return product_trial(ctx, size, size, size); });
  for (const bool to_device : {true, false})
    add(to_device ? "host_transfer/to_device/pageable" : "host_transfer/to_host/pageable", "staging", "i64",
        {copied / 8}, copied, 0, [=, &ctx] { return copies_trial(ctx, copied, to_device); });
}

}  // namespace ferry::bench::node
