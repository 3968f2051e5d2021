#include "lib/model/load/arena.hpp"

#include <limits>

#include "offload/call.hpp"
#include "offload/context_state.hpp"

namespace ferry {

Arena::Arena(Context* ctx)
    : ctx_(ctx),
      can_map_(ctx && !ctx->device().is_gpu()),
      largest_array_(ctx ? Call::state_of(*ctx, "load").backend->largest_allocation() : INT64_MAX) {}

Arena Arena::counting_for(Context& ctx) {
  Arena arena{&ctx};
  arena.ctx_ = nullptr;
  return arena;
}

View Arena::count(Type type, Shape extents) {
  const View array{nullptr, type, extents};
  if (__builtin_add_overflow(bytes_, array.bytes(), &bytes_)) bytes_ = std::numeric_limits<Index>::max();
  return array;
}

View Arena::take(Type type, Shape extents) {
  const View array = count(type, extents);
  if (array.bytes() > largest_array_)
    throw OutOfMemory{fmt::format("the model has an array of {} {}, and the driver allows at most {} for one",
                                  name_of(type), describe(extents), describe_bytes(largest_array_))};
  return ctx_ ? View{buffers_.emplace_back(*ctx_, type, extents)} : array;
}

ConstView Arena::map(const std::filesystem::path& file, Index offset, Type type, Shape extents,
                     const std::function<void(Index)>& advance) {
  const View array = count(type, extents);
  if (!ctx_) return array;
  constexpr Index kPieceBytes = 32 << 20;
  const MappedFile& mapped = files_.try_emplace(file, file).first->second;
  for (Index done = 0; done < array.bytes(); done += kPieceBytes) {
    const Index piece = lesser(kPieceBytes, array.bytes() - done);
    mapped.page_in(offset + done, piece);
    if (advance) advance(piece);
  }
  const std::byte* start = mapped.page_in(offset, 0);
  if (Context::State& state = Call::state_of(*ctx_, "load"); state.options.check_bounds) {
    Index& known = state.known_memory[std::uintptr_t(start)];
    known = greater(known, array.bytes());
    vouched_.emplace_back(start, [&state](const void* gone) { state.known_memory.erase(std::uintptr_t(gone)); });
  }
  return {start, type, extents};
}

void Arena::check_files() const {
  for (const auto& [path, file] : files_) file.check();
}

}  // namespace ferry
