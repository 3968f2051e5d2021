#include "offload/omp/regions.hpp"

#include <array>
#include <utility>

#include "offload/build_config.hpp"
#include "offload/omp/registration.hpp"
#include "offload/text.hpp"

namespace ferry::regions {
namespace {

constinit thread_local Taker* taker = nullptr;

// What Clang 19, 21 and 22 emit, as LLVM's offload/include/Shared/APITypes.h has it.
#if FERRY_OFFLOAD && (__clang_major__ == 19 || __clang_major__ == 21 || __clang_major__ == 22)
constexpr bool kKnown = true;
#else
constexpr bool kKnown = false;
#endif

struct Entry {
#if __clang_major__ >= 21
  std::uint64_t reserved, kind;
#endif
  const void* address;
  const char* name;
  std::uint64_t size, data;
#if __clang_major__ >= 21
  const void* other_address;
#endif
};

struct Image {
  const char *begin, *end;
  const Entry *first, *last;
};

struct Descriptor {
  std::int32_t count;
  const Image* images;
  const Entry *first, *last;
};

struct Arguments {
  std::uint32_t version, count;
  void **bases, **values;
  std::int64_t *sizes, *types;
};

const Descriptor* descriptor() {
  if constexpr (kKnown) return static_cast<const Descriptor*>(own_images());
  return nullptr;
}

[[maybe_unused]] void hand_over(const void* region, std::int32_t teams, std::int32_t threads, const Arguments& given) {
  if (teams == 0 && threads > 0) return;  // for no items
  constexpr std::int64_t kByValue = 0x100;
  std::array<void*, 65> parameters{};  // the first is for reductions over teams, which no kernel has
  bool plain = given.version == 3 && given.count < parameters.size() && teams > 0 && threads > 0;
  for (std::uint32_t i = 0; plain && i < given.count; ++i)
    plain = (given.types[i] & kByValue) || given.sizes[i] == 0, parameters[i + 1] = given.values[i];
  if (!plain) fail("GPU: {} cannot be queued: it maps memory, or leaves its size open", name_of(region));
  taker->take({region, std::uint32_t(teams), std::uint32_t(threads), {parameters.data(), given.count + 1}});
}

}  // namespace

std::vector<std::string_view> images() {
  std::vector<std::string_view> all;
  if (const Descriptor* own = descriptor())
    for (const Image& image : std::span{own->images, std::size_t(own->count)}) all.emplace_back(image.begin, image.end);
  return all;
}

const char* name_of(const void* region) {
  if (const Descriptor* own = descriptor())
    for (const Entry& entry : std::span{own->first, own->last})
      if (entry.address == region) return entry.name;
  fail("GPU: a kernel is missing from the library's own list");
}

Taker::Taker() : outer_(std::exchange(taker, this)) {}
Taker::~Taker() { taker = outer_; }

#if FERRY_OFFLOAD
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are those of ld's --wrap
extern "C" int __real___tgt_target_kernel(void*, std::int64_t, std::int32_t, std::int32_t, void*, void*);

extern "C" int __wrap___tgt_target_kernel(void* source, std::int64_t device, std::int32_t teams, std::int32_t threads,
                                          void* region, void* arguments) {
  if (!taker) return __real___tgt_target_kernel(source, device, teams, threads, region, arguments);
  try {
    if (!taker->failure) hand_over(region, teams, threads, *static_cast<const Arguments*>(arguments));
  } catch (...) {
    taker->failure = std::current_exception();
  }
  return 0;  // anything else would run it on the host
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
#endif

}  // namespace ferry::regions
