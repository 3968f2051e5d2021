#include "ops/common/gguf_units.hpp"

#include <cmath>
#include <cstring>
#include <random>

#include "ops/common/gguf_runs.hpp"

namespace ferry::gguf {
namespace {

struct Moments {
  double mean, square;
};

Moments moments_of(Type type, const Units& units) {
  constexpr int kValues = 1 << 14;
  const auto [values, bytes] = gguf_block(type);
  std::mt19937 random{1};
  alignas(16) std::byte block[272];
  Moments moments{};
  for (int i = 0; i < kValues; i += kRunValues) {
    for (Index b = 0; b < bytes && i % values == 0; ++b) block[b] = std::byte(random());
    std::memcpy(block + units.first, &units.bytes, units.count);
    const Values run = read_run(type, block, unsigned(i % values / kRunValues));
    for (int j = 0; j < kRunValues; ++j) moments.mean += run[j] / kValues, moments.square += run[j] * run[j] / kValues;
  }
  return moments;
}

template <int... kIndex>
Units place_of_units(Type type, std::integer_sequence<int, kIndex...>) {
  constexpr Units kPlaces[] = {{FormatAt<kIndex>::kUnitAt, FormatAt<kIndex>::kOffsetUnitAt < 0 ? 2 : 4}...};
  return kPlaces[int(type) - int(Type::q4_0)];
}

}  // namespace

Units units_for(Type type, double size) {
  const Units place = place_of_units(type, AllFormats{});
  if (place.first < 0)
    return {0, 1, std::uint32_t(127 + std::lround(std::log2(size / std::sqrt(moments_of(type, {0, 1, 127}).square))))};
  const auto with = [&](double unit, double offset_unit) {
    return Units{place.first, place.count, to_f16(float(unit)) | std::uint32_t{to_f16(float(offset_unit))} << 16};
  };
  const double balance = place.count > 2 ? -moments_of(type, with(1, 0)).mean / moments_of(type, with(0, 1)).mean : 0;
  const double unit = size / std::sqrt(moments_of(type, with(1, balance)).square);
  return with(unit, unit * balance);
}

}  // namespace ferry::gguf
