#include <ferry/attention.hpp>
#include <ferry/indexer.hpp>

#include <algorithm>
#include <cmath>

#include "support/paged.hpp"

namespace ferry::test {

TEST_CASE("write_cache fills the slots named and no other", "[cache]") {
  const Type type = GENERATE(Type::f32, Type::bf16), cache_type = GENERATE(Type::f32, Type::bf16);
  const Index width = GENERATE(13, 576);
  CAPTURE(type, cache_type, width);
  Context ctx = context();
  const Array slots = list({11, -1, 0, 12, 5, INT32_MIN}), rows = normal(type, {slots.size(), width}, Seed{1});
  Array expected = normal(cache_type, {3, 4, width}, Seed{2});
  const OnDevice cache{ctx, expected};
  write_cache(ctx, OnDevice{ctx, rows, 8}, OnDevice{ctx, slots}, cache);
  for (const Index t : {0, 2, 4})
    for (Index c = 0; c < width; ++c)
      expected.at(Index(slots.values[t]), c) = reference::round_to(cache_type, rows.at(t, c));
  CHECK(cache.download().values == expected.values);
}

TEST_CASE("write_cache packs each format byte for byte", "[cache]") {
  const auto [type, width] = GENERATE(table<Type, Index>({{Type::e4m3, 576}, {Type::e4m3, 128}, {Type::e2m1x2, 128}}));
  CAPTURE(type, width);
  Context ctx = context();
  const Array slots = list({11, -1, 0, 12, 5, 6, 7});
  Array rows = normal(Type::f32, {slots.size(), width}, Seed{1}), expected = normal(Type::f32, {3, 4, width}, Seed{2});
  for (Index c = 0; c < width; ++c) rows.at(4, c) = 0, rows.at(5, c) *= std::ldexp(1, int(c / 32) * 9 - 70);
  // Either side of the largest that a scale holds.
  rows.at(0, 3) = 7, rows.at(0, 40) = -6, rows.at(2, 3) = 7 + 0x1p-21, rows.at(2, 40) = 6 + 0x1p-21;
  const reference::StoredCache before = reference::store_cache(expected, type);
  for (const Index t : {0, 2, 4, 5, 6}) std::ranges::copy(rows[t].values, &expected.at(Index(slots.values[t]), 0));
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels);
    const CacheOnDevice cache{ctx, before};
    write_cache(ctx, OnDevice{ctx, rows, 3}, OnDevice{ctx, slots}, cache);
    CHECK((cache.stored().bytes == reference::store_cache(expected, type).bytes));
    write_cache(ctx, OnDevice{ctx, Array{Type::bf16, {1, width}, HUGE_VAL}}, OnDevice{ctx, list({1})}, cache);
    CHECK(std::isnan(cache.download().at(1, 0)));
  }
}

TEST_CASE("find_slots follows the page table, and hides what a token may not see", "[cache]") {
  Context ctx = context();
  const PagedBatch batch{Type::f32, 1, 5, {{13, 3}, {4, 0}, {1, 2}, {31, 1}}};
  const Array positions = integers({batch.tokens(), 150}, Seed{1}, -2, 34);
  const OnDevice slots{ctx, positions};
  find_slots(ctx, slots, BatchOnDevice{ctx, batch}, OnDevice{ctx, batch.cache}, slots);
  std::vector<double> expected;
  for (Index i = 0; i < positions.size(); ++i) {
    const auto& visible = batch.visible[i / 150];
    const auto position = Index(positions.values[i]);
    expected.push_back(position >= 0 && position < std::ssize(visible) ? visible[position] : -1);
  }
  CHECK(slots.download().values == expected);
}

// Hidden, as it takes 8 GiB of address space. Only four pages are ever touched.
TEST_CASE("pages past 2^31 and 2^32 elements give the same bits", "[.large][cache][edge]") {
  const auto [indexer, format] = GENERATE(table<bool, Type>(
      {{false, Type::bf16}, {true, Type::bf16}, {false, Type::e4m3}, {true, Type::e4m3}, {true, Type::e2m1x2}}));
  CAPTURE(indexer, format);
  const Index width = indexer ? 128 : 576, heads = 16, keys = 128;
  const Index row = reference::stored_cache_shape(format, {1, 64, width})[2];
  const std::vector<double> far{double((Index{1} << 31) / (64 * row) + 1), double((Index{1} << 32) / (64 * row) + 1)};
  Context ctx = context();
  const Buffer cache{ctx, format, {Index(far[1]) + 1, 64, row}};
  const OnDevice rows{ctx, normal(Type::bf16, {keys, width}, Seed{1})}, lengths{ctx, list({keys})};
  const OnDevice q{ctx, normal(Type::bf16, {1, heads, width}, Seed{2})},
      mix{ctx, normal(Type::f32, {1, heads}, Seed{3})};

  const auto results = [&](const std::vector<double>& pages) {
    Array slot_list{Type::i32, {1, keys}};
    for (Index j = 0; j < keys; ++j) slot_list.values[j] = pages[j / 64] * 64 + double(j % 64);
    const OnDevice slots{ctx, slot_list}, table{ctx, Array{Type::i32, {1, 2}, pages}};
    write_cache(ctx, rows, slots[0], cache);
    const OnDevice out{ctx, indexer ? nans(Type::f32, {1, keys}) : nans(Type::bf16, {2, heads, 512})};
    if (indexer) {
      index_scores(ctx, q, mix, cache, {table, lengths}, 1, out);
    } else {
      mla_dense(ctx, q, cache, {table, lengths}, 0.06f, out.slice(0, 0, 1));
      mla_sparse(ctx, q, cache, slots, 0.06f, out.slice(0, 1, 1));
    }
    // So that an address that wraps round to these pages does not find the keys there.
    write_cache(ctx, OnDevice{ctx, nans(Type::bf16, {keys, width})}, slots[0], cache);
    return out.download().values;
  };
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels);
    const std::vector<double> near = results({0, 1});
    CHECK(results(far) == near);
    CHECK(std::isnan(
        reference::cache_values(reference::download_cache(ctx, cache.slice(0, Index(far[1]), 1))).at(63, 0)));
  }
}

}  // namespace ferry::test
