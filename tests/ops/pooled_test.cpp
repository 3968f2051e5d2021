#include <ferry/pooled.hpp>

#include <deque>

#include "support/device.hpp"
#include "tests/reference/caches.hpp"
#include "tests/reference/pooled.hpp"

namespace ferry::test {
namespace pooling {
namespace {

using reference::PooledSequence;
using Row = PooledSequence::Row;

constexpr Index kPage = 64, kPackedRow = 584, kPackedPadding = 576;

struct Sizes {
  Type type;
  Index tokens, heads, width, rotary, window, ratio;
  bool overlaps;
  Index kept = 0;
  bool is_packed = false, hadamard = false;
};

PooledSequence random_sequence(const Sizes& z) {
  std::uint64_t seed = 0;
  const auto random = [&](Type type, Shape shape) { return normal(type, shape, Seed{++seed}); };
  const auto compressor = [&](Index width) -> PooledSequence::Compressor {
    const Index gates = z.overlaps ? 2 * width : width;
    return {random(Type::f32, {z.tokens, 2 * gates}), random(Type::f32, {z.ratio, gates}), random(Type::f32, {width})};
  };
  PooledSequence s{random(z.type, {z.tokens, z.heads, z.width}),
                   random(z.type, {z.tokens, z.width}),
                   random(z.type, {z.width}),
                   random(Type::f32, {z.rotary / 2}),
                   random(Type::f32, {z.heads}),
                   0.25,
                   float(1 / std::sqrt(double(z.width)))};
  if (z.ratio > 0) s.pooled = compressor(z.width);
  if (z.kept == 0) return s;
  s.indexer = compressor(128), s.indexer_q = random(z.type, {z.tokens, 8, 128});
  s.weights = random(Type::f32, {z.tokens, 8}), s.kept = z.kept;
  return s;
}

// One sequence, whose pages lie backwards. The window's lie forwards, after one that is not used.
class Arrays {
 public:
  Arrays(Context& ctx, const Sizes& z, const PooledSequence& s) : ctx_(ctx), z_(z), pages_((z.tokens - 1) / kPage + 1) {
    std::vector<double> backwards, forwards;
    for (Index page = 0; page < pages_; ++page)
      backwards.push_back(double(pages_ - 1 - page)), forwards.push_back(double(page + 1));
    table_ = put({Type::i32, {1, pages_}, backwards});
    all = {put(s.q),
           put(s.keys),
           put(s.gain),
           float(s.eps),
           {put(s.frequencies)},
           float(s.scale),
           put(s.sinks),
           z.window,
           cache(pages_ + 1, kPage, z.width, z.is_packed),
           put({Type::i32, {1, pages_}, forwards})};
    if (z.ratio > 0) all.pooled = compressor(s.pooled, z.is_packed);
    if (z.kept > 0)
      all.indexer = {compressor(s.indexer, false), put(s.indexer_q), put(s.weights), z.kept, 1, z.hadamard};
  }

  void attend(Index first, Index count, const View& out) {
    PooledHeads a = all;
    for (ConstView* view :
         {&a.q, &a.keys, &a.pooled.projected, &a.indexer.keys.projected, &a.indexer.q, &a.indexer.weights})
      if (*view) *view = view->slice(0, first, count);
    attend_pooled(ctx_, a, {table_, OnDevice{ctx_, list({double(first + count)})}},
                  out ? out.slice(0, first, count) : out);
  }

  std::vector<Row> window_keys() const {
    return keys_in(all.cache, z_.tokens, [](Index token) { return std::pair{token / kPage + 1, token % kPage}; });
  }
  std::vector<Row> pooled_keys() const {
    return keys_in(all.pooled.cache, z_.ratio > 0 ? z_.tokens / z_.ratio : 0, [&](Index group) {
      const Index last = (group + 1) * z_.ratio - 1;
      return std::pair{pages_ - 1 - last / kPage, last % kPage / z_.ratio};
    });
  }

  PooledHeads all;

 private:
  View put(const Array& array) { return held_.emplace_back(ctx_, array); }
  View cache(Index pages, Index rows, Index width, bool is_packed) {
    if (!is_packed) return put(nans(z_.type, {pages, rows, width}));
    const Index bytes = ((rows * kPackedRow - 1) / kPackedPadding + 1) * kPackedPadding;
    return {
        put(nans(Type::e4m3, {pages, bytes})).data(), Type::e4m3, {pages, rows, kPackedRow}, {bytes, kPackedRow, 1}};
  }
  Compressor compressor(const PooledSequence::Compressor& c, bool is_packed) {
    return {put(c.projected), put(c.position_bias), put(c.gain),
            put(nans(Type::f32, {pages_ + 1, kPage, c.projected.columns()})),
            cache(pages_, (kPage - 1) / z_.ratio + 1, c.gain.size(), is_packed)};
  }

  template <class Place>
  std::vector<Row> keys_in(const View& cache, Index count, Place place) const {
    std::vector<Row> keys;
    for (Index i = 0; i < count; ++i) {
      const auto [page, row] = place(i);
      if (!z_.is_packed) {
        keys.push_back(reference::download(ctx_, cache[page][row]).values);
        continue;
      }
      std::vector<std::uint8_t> bytes(cache[page].size());
      ctx_.download(cache[page], {bytes.data(), Type::e4m3, cache[page].extents()});
      const std::uint8_t *values = &bytes[576 * row], *scales = &bytes[576 * cache.extent(1) + 8 * row];
      Row& key = keys.emplace_back();
      for (int c = 0; c < 448; ++c)
        key.push_back(reference::decode(Type::e4m3, values[c]) * reference::decode(Type::e8m0, scales[c / 64]));
      for (int c = 448; c < 576; c += 2) key.push_back(reference::decode(Type::bf16, values[c] | values[c + 1] << 8));
      CHECK(scales[7] == 0);
    }
    return keys;
  }

  Context& ctx_;
  Sizes z_;
  Index pages_;
  std::deque<OnDevice> held_;
  View table_;
};

double row_error(const Row& actual, const Row& expected) {
  return reference::worst_row_error({Type::f64, {1, std::ssize(actual)}, actual}, expected);
}

}  // namespace

TEST_CASE("attend_pooled gives fp64's keys and results, for a sequence in pieces", "[pooled]") {
  // Overlapping groups and an indexer; a group longer than a page; no groups; packed; sizes that nothing is tuned
  // for; and a rotated indexer, which must choose the same.
  const Sizes z = GENERATE(
      Sizes{Type::bf16, to_fill_a_gpu(300, 72), to_fill_a_gpu(64, 3), 512, 64, 9, 4, true, 5},
      Sizes{Type::bf16, 141, 2, 512, 6, 130, 70, false}, Sizes{Type::bf16, 19, 17, 512, 64, 3, 0, false},
      Sizes{Type::bf16, 69, 2, 512, 64, 7, 4, true, 0, true}, Sizes{Type::f32, 21, 1, 512, 64, 7, 16, false, 0, true},
      Sizes{Type::f32, 77, 3, 10, 4, 5, 2, true, 3}, Sizes{Type::f32, 45, 1, 10, 4, 5, 4, true, 3, false, true});
  CAPTURE(z.type, z.tokens, z.width, z.ratio, z.is_packed);
  Context ctx = context();
  ctx.reserve_workspace(to_fill_a_gpu(200 << 20, 0));
  const PooledSequence s = random_sequence(z);
  const double rounding = z.type == Type::f32 ? 1e-5 : 0x1p-7;
  for (const Kernels kernels : kernel_choices(ctx)) {
    if (kernels == Kernels::tuned && z.type == Type::f32) continue;
    CAPTURE(int(kernels));
    ctx.set_kernels(kernels);
    Arrays arrays{ctx, z, s};
    const OnDevice out{ctx, nans(z.type, s.q.shape)};
    // The first tokens are only written. The last is alone.
    const Index unasked = sized<Index>(6, z.tokens - 9);
    arrays.attend(0, unasked, {}), arrays.attend(unasked, z.tokens - unasked - 1, out),
        arrays.attend(z.tokens - 1, 1, out);

    const std::vector<Row> recent = arrays.window_keys(), pooled = arrays.pooled_keys();
    double of_keys = 0, of_results = 0;
    for (Index t = 0; t < z.tokens; ++t) of_keys = std::max(of_keys, row_error(recent[t], s.window_key(t)));
    for (Index g = 0; g < std::ssize(pooled); ++g)
      of_keys = std::max(of_keys, row_error(pooled[g], s.pooled_key(s.pooled, g)));
    CHECK(of_keys <= (z.is_packed ? 0x1p-4 : rounding));

    const Array found = out.download();
    Index checked = 0, tried = 0;
    for (Index t = z.tokens - 1; t >= unasked; t -= 1 + z.tokens / 50, ++tried) {
      double margin = 1;
      std::vector<Row> seen{recent.begin() + std::max<Index>(t + 1 - z.window, 0), recent.begin() + t + 1};
      for (const Index group : s.groups_of(t, margin)) seen.push_back(pooled[group]);
      if (margin < rounding / 4) continue;
      of_results = std::max(of_results, reference::worst_row_error(found[t], s.attend(t, seen))), ++checked;
    }
    CHECK(2 * checked > tried);
    CHECK(of_results <= rounding);
  }
}

TEST_CASE("attend_pooled rotates and packs its indexer's keys", "[pooled]") {
  const auto [type, rounding] = GENERATE(table<Type, double>({{Type::e4m3, 0x1p-4}, {Type::e2m1x2, 0x1p-2}}));
  const Sizes z{Type::bf16, 13, 1, 512, 64, 3, 4, true, 2, false, true};
  Context ctx = context();
  ctx.reserve_workspace(to_fill_a_gpu(200 << 20, 0));
  const PooledSequence s = random_sequence(z);
  const Shape shape = reference::stored_cache_shape(type, {1, kPage / z.ratio, 128});
  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels);
    Arrays arrays{ctx, z, s};
    const Buffer cache{ctx, type, shape};
    reference::StoredCache stored{type, shape, std::vector<std::byte>(View{cache}.bytes())};
    ctx.upload({stored.bytes.data(), type, shape}, cache);
    arrays.all.indexer.keys.cache = cache;
    arrays.attend(0, z.tokens, {});
    ctx.download(cache, {stored.bytes.data(), type, shape});
    const Array keys = reference::cache_values(stored);
    for (Index group = 0; group < z.tokens / z.ratio; ++group) {
      const Array expected = reference::hadamard({Type::f64, {1, 128}, s.pooled_key(s.indexer, group)});
      CHECK(row_error(PooledSequence::row_of(keys, group), expected.values) <= rounding);
    }
  }
}

TEST_CASE("attend_pooled refuses arrays that do not fit, and writes nothing", "[pooled]") {
  Context ctx = context();
  const Sizes z{Type::f32, 4, 1, 8, 4, 2, 2, true, 1};
  Arrays arrays{ctx, z, random_sequence(z)};
  const PooledHeads good = arrays.all;
  const OnDevice out{ctx, nans(Type::f32, {4, 1, 8})};
  const auto refuses = [&](const char* why, const auto& spoil) {
    spoil(arrays.all = good);
    CHECK_THROWS_WITH(arrays.attend(0, 4, out), Says(why));
  };
  refuses("window is 0", [](PooledHeads& a) { a.window = 0; });
  refuses("interleaved", [](PooledHeads& a) { a.rotation.pairing = Pairing::half_split; });
  refuses("sinks", [](PooledHeads& a) { a.sinks = a.gain; });
  refuses("pooled.recent", [](PooledHeads& a) { a.pooled.recent = a.pooled.recent.slice(0, 0, 1); });
  refuses("no pooled.cache", [](PooledHeads& a) { a.pooled.cache = {}; });
  refuses("kept is 0", [](PooledHeads& a) { a.indexer.kept = 0; });
  refuses("overlaps", [](PooledHeads& a) { a.pooled.gain = a.cache[0][0]; });
  CHECK(std::isnan(arrays.window_keys()[0][0]));
}

}  // namespace pooling
}  // namespace ferry::test
