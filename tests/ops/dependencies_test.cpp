#include "ops/resident/dependencies.hpp"

#include <bitset>
#include <random>

#include "support/catch.hpp"

namespace ferry::test {
namespace {

constexpr int kSide = 12, kStages = 60;
using Cells = std::bitset<std::size_t{kSide} * kSide>;

// A few rectangles of one matrix, as views and as the cells in them.
Cells rectangles(std::mt19937& bits, const ConstView& matrix, std::vector<ConstView>& views) {
  Cells cells;
  for (auto count = bits() % 3; count > 0; --count) {
    const Index row = Index(bits() % 9), rows = Index(bits() % 4), column = Index(bits() % 9),
                columns = Index(bits() % 4);
    views.push_back(matrix.slice(0, row, rows).slice(1, column, columns));
    for (Index i = 0; i < rows * columns; ++i) cells.set((row + i / columns) * kSide + column + i % columns);
  }
  views.emplace_back();
  return cells;
}

}  // namespace

TEST_CASE("derived needs order every pair of stages that conflict, and none is spare", "[dependencies]") {
  std::mt19937 bits(GENERATE(range(0, 20)));
  const std::vector<float> memory(Cells{}.size());
  const ConstView matrix{memory.data(), {kSide, kSide}};
  internal::Dependencies dependencies;
  std::vector<Cells> reads, writes, polls;
  std::vector<std::bitset<kStages>> follows(kStages);
  Index unordered = 0, spare = 0, conflicts = 0;
  for (int stage = 0; stage < kStages; ++stage) {
    internal::Accesses accesses;
    reads.push_back(rectangles(bits, matrix, accesses.reads));
    writes.push_back(rectangles(bits, matrix, accesses.writes));
    polls.push_back(rectangles(bits, matrix, accesses.polls));
    const auto conflict = [&](int other) {
      return (writes[stage] & (reads[other] | writes[other] | polls[other])).any() ||
             (reads[stage] & writes[other]).any();
    };
    const std::vector<int> needs = dependencies.add(accesses);
    for (const int need : needs) follows[stage] |= follows[need];
    for (const int need : needs) spare += follows[stage][need] || !conflict(need), follows[stage].set(need);
    for (int other = 0; other < stage; ++other)
      conflicts += conflict(other), unordered += conflict(other) && !follows[stage][other];
  }
  CHECK(conflicts > kStages);
  CHECK(unordered == 0);
  CHECK(spare == 0);
}

}  // namespace ferry::test
