#include <atomic>
#include <bit>

#include "ops/common/elements.hpp"
#include "ops/common/nest.hpp"
#include "ops/common/shapes.hpp"
#include "ops/gather/kernels.hpp"

namespace ferry {
namespace {

// A radix sort by the high halves, which keeps the order of equals.
void sort_line(Index* keys, Index* spare, Index length, Index extent) {
  constexpr int kBits = 11;
  if (length < 256) return std::sort(keys, keys + length);
  Index *from = keys, *to = spare;
  for (int shift = 32; shift < 32 + int(std::bit_width(std::uint64_t(extent))); shift += kBits, std::swap(from, to)) {
    std::array<std::int32_t, 1 << kBits> starts{};
    const auto digit = [&](Index key) { return std::size_t(key >> shift) % starts.size(); };
    for (Index j = 0; j < length; ++j) ++starts[digit(from[j])];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0);
    for (Index j = 0; j < length; ++j) to[starts[digit(from[j])]++] = from[j];
  }
  if (from != keys) std::copy_n(from, length, keys);
}

}  // namespace

void sort_on_host(const Launch& launch, const SortCall& s) {
  const int last = s.indices.rank() - 1;
  const auto lines = Nest<2>::of(part_of(s.indices.extents(), 0, last), {s.order.strides(), s.indices.strides()});
  const Index length = s.indices.extent(last), step = s.indices.stride(last);
  const Elements indices = Elements::of(s.indices);
  share_items(launch, lines.items(), 16.0 * double(s.indices.size()), [&](Index first, Index end) {
    for (Index line = first, at[2]; line < end; ++line) {
      lines.find(line, at);
      Index* keys = static_cast<Index*>(s.order.data()) + at[0];
      for (Index j = 0; j < length; ++j) keys[j] = place_of(indices.index(at[1] + j * step), s.extent) << 32 | j;
      sort_line(keys, static_cast<Index*>(s.spare.data()) + at[0], length, s.extent);
      if (s.fault && keys[length - 1] >> 32 == s.extent) std::atomic_ref{*s.fault}.store(1);
    }
  });
}

}  // namespace ferry
