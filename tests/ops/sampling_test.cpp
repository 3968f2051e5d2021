#include <ferry/sampling.hpp>

#include <cmath>
#include <numeric>

#include "ops/common/philox.hpp"
#include "support/device.hpp"

namespace ferry::test {
namespace {

std::vector<double> drawn(Context& ctx, const ConstView& logits, const Sampling& sampling, double first_counter = 0) {
  std::vector<double> counters(logits.extent(0));
  std::iota(counters.begin(), counters.end(), first_counter);
  const OnDevice ids{ctx, nans(Type::i32, {logits.extent(0)})};
  sample(ctx, logits, sampling, OnDevice{ctx, list(counters, Type::i64)}, ids);
  return ids.download().values;
}

// One row, many times over.
ConstView repeated(const ConstView& row, Index times) { return {row.data(), row.type(), {times, row.size()}, {0, 1}}; }

// Nothing that was filtered out may appear, and each other count lies within Bernstein's bound for a chance of e^-16.
void check_frequencies(const std::vector<double>& ids, const std::vector<double>& p) {
  std::vector<double> counts(p.size());
  for (const double id : ids) ++counts.at(std::size_t(id));
  const auto n = double(ids.size());
  for (std::size_t v = 0; v < p.size(); ++v) {
    if (p[v] == 0 && counts[v] == 0) continue;
    CAPTURE(v, p[v], counts[v]);
    CHECK(std::abs(counts[v] - n * p[v]) <= (p[v] > 0 ? std::sqrt(32 * n * p[v] * (1 - p[v])) + 11 : 0));
  }
}

auto filters() {
  return Catch::Generators::values({Sampling{1}, Sampling{0.6f}, Sampling{1, 5}, Sampling{1.3f, 0, 0.7f},
                                    Sampling{1, 0, 1, 0.2f}, Sampling{2, 9, 0.8f, 0.05f}, Sampling{1, 1000, 1e-9f}});
}

}  // namespace

TEST_CASE("Philox gives its published answers", "[sampling]") {
  using Words = std::array<std::uint32_t, 4>;
  CHECK(std::to_array(philox(0, 0, 0).words) == Words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8});
  CHECK(std::to_array(philox(~0ULL, ~0ULL, ~0ULL).words) == Words{0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD});
  CHECK(std::to_array(philox(0x299F31D0A4093822, 0x85A308D3243F6A88, 0x0370734413198A2E).words) ==
        Words{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1});
}

TEST_CASE("greedy sampling takes the largest logit, the first among equals", "[sampling]") {
  const Type type = GENERATE(Type::f32, Type::bf16);
  const Index vocabulary = GENERATE(1, 257, 154880);
  CAPTURE(type, vocabulary);
  Array logits = normal(type, {3, vocabulary}, Seed{1});
  logits.at(1, vocabulary / 3) = logits.at(1, vocabulary - 1) = logits.at(2, vocabulary - 1) = 9;
  Context ctx = context();
  const OnDevice ids{ctx, nans(Type::i32, {3})};
  sample(ctx, OnDevice{ctx, logits, 1}, {}, {}, ids);
  for (Index row = 0; row < 3; ++row) CHECK(ids.download().values[row] == reference::top_k(logits[row].values, 1)[0]);
}

TEST_CASE("all kernels draw the same ids from rows of several segments", "[sampling]") {
  const Sampling sampling = GENERATE(filters());
  const bool aligned = GENERATE(false, true);
  Array logits = normal(aligned ? Type::f32 : Type::bf16,
                        {to_fill_a_gpu(40, 3), to_fill_a_gpu(154880, 2100) + !aligned}, Seed{1}, 2);
  for (Index j = 0; j < logits.columns(); ++j) logits.at(0, j) = j % 2 ? NAN : -HUGE_VAL;
  for (Index j = 0; j < logits.columns(); j += 7) logits.at(1, j) = NAN;
  Context ctx = context();
  const OnDevice rows{ctx, logits, aligned ? 4 : 1};
  const std::vector<double> ids = drawn(ctx, rows, sampling);
  CHECK(ids[0] == 0);
  for (const Index row : {1, 2}) CHECK(reference::distribution(logits[row].values, sampling).at(Index(ids[row])) > 0);
  ctx.set_kernels(Kernels::portable);
  CHECK(drawn(ctx, rows, sampling) == ids);
}

TEST_CASE("draws follow the filtered distribution", "[sampling][heavy]") {
  skip_if_emulated();
  const Type type = GENERATE(Type::f32, Type::bf16);
  const Sampling sampling = GENERATE(filters());
  CAPTURE(type, sampling.effective_temperature(), sampling.top_k, sampling.top_p, sampling.min_p);
  const Array logits = normal(type, {41}, Seed{1}, 1.5);
  Context ctx = context();
  check_frequencies(drawn(ctx, repeated(OnDevice{ctx, logits}, 6000), sampling),
                    reference::distribution(logits.values, sampling));
}

TEST_CASE("a row that many waves share draws what one wave draws", "[sampling][heavy]") {
  skip_if_emulated();
  const Sampling sampling = GENERATE(filters());
  CAPTURE(sampling.effective_temperature(), sampling.top_k, sampling.top_p, sampling.min_p);
  const Array logits = normal(Type::f32, {9000}, Seed{1}, 3);
  Context ctx = context();
  const OnDevice row{ctx, logits};
  const Index crowd = ctx.info().wave_width > 1 ? 1100 : 17;  // so many rows that none is split
  const std::vector<double> whole = drawn(ctx, repeated(row, crowd), sampling);
  CHECK(drawn(ctx, repeated(row, 8), sampling) == std::vector<double>(whole.begin(), whole.begin() + 8));
  check_frequencies(whole, reference::distribution(logits.values, sampling));
}

TEST_CASE("a draw depends on the seed and the counter alone", "[sampling]") {
  Context ctx = context();
  const OnDevice row{ctx, Array{Type::f32, {1000}}};
  const std::vector<double> first = drawn(ctx, repeated(row, 9), {.temperature = 1, .seed = 7});
  CHECK(drawn(ctx, repeated(row, 4), {.temperature = 1, .seed = 7}, 5) == std::vector(first.begin() + 5, first.end()));
  CHECK(drawn(ctx, repeated(row, 9), {.temperature = 1, .seed = 7 + (1ULL << 40)}) != first);
  CHECK(drawn(ctx, repeated(row, 9), {.temperature = 1, .seed = 7}, 0x1p40) != first);
}

TEST_CASE("sampling counts NaN as -infinity, and gives id 0 where there is nothing to draw", "[sampling][edge]") {
  const Sampling sampling = GENERATE(Sampling{}, filters(), Sampling{1e-38f}, Sampling{3e38f});
  Array logits = nans(Type::f32, {4, 1000});
  for (Index v = 0; v < 1000; ++v) logits.at(1, v) = -HUGE_VAL, logits.at(3, v) = v == 77 ? HUGE_VAL : 1;
  logits.at(2, 999) = 0.5;
  Context ctx = context();
  CHECK(drawn(ctx, OnDevice{ctx, logits}, sampling) == std::vector<double>{0, 0, 999, 77});
}

}  // namespace ferry::test
