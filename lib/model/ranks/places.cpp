#include "lib/model/ranks/places.hpp"

#include <unistd.h>

#include <random>

namespace ferry {

RankPlace RankPlace::of(const Context& ctx) {
  static const std::uint64_t program = std::uint64_t{std::random_device{}()} << 32;
  RankPlace place{.process = program | std::uint32_t(getpid())};
  gethostname(place.node.data(), place.node.size() - 1);
  ctx.info().pci_address.copy(place.gpu.data(), place.gpu.size() - 1);
  ctx.info().architecture.copy(place.architecture.data(), place.architecture.size() - 1);
  return place;
}

}  // namespace ferry
