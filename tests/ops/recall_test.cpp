// How much of the wide keys' selection packed keys keep. With -s it prints the table of docs/operators.md.
#include <ferry/indexer.hpp>

#include <algorithm>
#include <iterator>
#include <numeric>

#include "support/paged.hpp"

namespace ferry::test {
namespace {

struct RecallData {
  static constexpr Index kKeys = 32768, kChosen = 2048, kQueries = 8, kHeads = 32, kWidth = 128;

  // Every 32nd channel of the keys is `outlier` times as large, and that of the queries as much smaller.
  explicit RecallData(double outlier) {
    for (Index i = 0; i < keys.size(); i += 32) keys.values[i] *= outlier;
    for (Index i = 0; i < q.size(); i += 32) q.values[i] /= outlier;
  }

  Array selection(Type format, bool rotated) const {
    Context ctx = context();
    const auto prepared = [&](const Array& x) {
      return OnDevice{ctx, {Type::f32, x.shape, rotated ? reference::hadamard(x).values : x.values}};
    };
    Array slots{Type::i32, {kKeys}}, pages{Type::i32, {kQueries, kKeys / 64}};
    std::iota(slots.values.begin(), slots.values.end(), 0);
    for (Index i = 0; i < pages.size(); ++i) pages.values[i] = double(i % pages.columns());
    const Buffer cache{ctx, format, reference::stored_cache_shape(format, {kKeys / 64, 64, kWidth})};
    write_cache(ctx, prepared(keys), OnDevice{ctx, slots}, cache);
    const OnDevice table{ctx, pages}, lengths{ctx, {Type::i32, {kQueries}, double(kKeys)}};
    const OnDevice scores{ctx, nans(Type::f32, {kQueries, kKeys})}, chosen{ctx, nans(Type::i32, {kQueries, kChosen})};
    index_scores(ctx, prepared(q), OnDevice{ctx, mix}, cache, {table, lengths}, 1, scores);
    top_k(ctx, scores, {}, chosen);
    return chosen.download();
  }

  double recall(Type format, bool rotated, const Array& wide) const {
    const Array packed = selection(format, rotated);
    std::vector<double> both;
    for (Index t = 0; t < kQueries; ++t)
      std::ranges::set_intersection(wide[t].values, packed[t].values, std::back_inserter(both));
    return double(both.size()) / double(wide.size());
  }

  Array keys = normal(Type::f32, {kKeys, kWidth}, Seed{1}), q = normal(Type::f32, {kQueries, kHeads, kWidth}, Seed{2});
  Array mix = normal(Type::f32, {kQueries, kHeads}, Seed{3});
};

}  // namespace

TEST_CASE("packed keys keep most of the selection", "[.large][recall]") {
  skip_if_emulated();
  const double outlier = GENERATE(1.0, 8.0);
  const RecallData data{outlier};
  const Array wide = data.selection(Type::f32, false);
  const double fp8 = data.recall(Type::e4m3, false, wide), fp8_rotated = data.recall(Type::e4m3, true, wide);
  const double fp4 = data.recall(Type::e2m1x2, false, wide), fp4_rotated = data.recall(Type::e2m1x2, true, wide);
  CAPTURE(outlier, fp8, fp8_rotated, fp4, fp4_rotated);
  CHECK((std::min(fp8, fp8_rotated) > 0.95 && std::min(fp4, fp4_rotated) > (outlier == 1 ? 0.85 : 0.7)));
}

}  // namespace ferry::test
