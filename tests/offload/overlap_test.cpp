// Overlap, as operators judge it, against the sets of elements themselves.
#include <ferry/gemm.hpp>

#include <algorithm>
#include <random>
#include <set>

#include "support/device.hpp"

namespace ferry::test {
namespace {

std::multiset<const float*> elements(const View& view) {
  std::multiset<const float*> all;
  for (Index b = 0; b < view.extent(0); ++b)
    for (Index i = 0; i < view.extent(1); ++i)
      for (Index j = 0; j < view.extent(2); ++j)
        all.insert(static_cast<const float*>(view.data()) + b * view.stride(0) + i * view.stride(1) +
                   j * view.stride(2));
  return all;
}

}  // namespace

TEST_CASE("an output is refused just if it shares an element with an input or with itself",
          "[arguments][property][long]") {
  Context ctx = context();
  const OnDevice memory{ctx, Array{Type::f32, {400}}}, other{ctx, Array{Type::f32, {4, 4, 4}}};
  std::mt19937 random{1};
  const auto below = [&](Index end) { return Index(random() % end); };
  Index refused = 0;
  constexpr Index kRounds = 3000;
  for (Index round = 0; round < kRounds; ++round) {
    const Index batch = 1 + below(3), m = 1 + below(4), n = 1 + below(4), k = 1 + below(4);
    const auto somewhere = [&](Index columns) {
      return View{static_cast<float*>(memory.data()) + below(30),
                  Type::f32,
                  {batch, m, columns},
                  {below(40), below(20), below(8)}};
    };
    const View a = somewhere(k), c = somewhere(n), b = other.slice(0, 0, batch).slice(1, 0, k).slice(2, 0, n);
    const auto read = elements(a), written = elements(c);
    const bool shares =
        std::ranges::any_of(written, [&](const float* at) { return read.contains(at) || written.count(at) > 1; });
    std::string error;
    try {
      gemm(ctx, 1, a, b, 0, c);
    } catch (const Error& refusal) {
      error = refusal.what();
    }
    CAPTURE(round, error);
    REQUIRE((error.find("overlaps") != std::string::npos) == shares);
    refused += shares;
  }
  CHECK((refused > kRounds / 5 && refused < kRounds - kRounds / 5));
}

}  // namespace ferry::test
