// A context's memory: allocation, copies and mapped arrays.
#include <ferry/buffer.hpp>

#include <utility>

#include "offload/context_state.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

void copy(Context::State& state, const char* op, const ConstView& from, const View& to, bool to_device) {
  if (from.type() != to.type() || from.size() != to.size())
    fail("{}: cannot copy {} {} to {} {}", op, name_of(from.type()), describe(from.extents()), name_of(to.type()),
         describe(to.extents()));
  if (!from.contiguous() || !to.contiguous()) fail("{}: both views must be contiguous", op);
  if (from.size() == 0 || state.workspace_query) return;
  state.check_address(op, "device", to_device ? ConstView{to} : from);
  if (!(to_device ? from.data() : to.data())) fail("{}: host is null", op);
  const BackendScope scope{*state.backend};
  state.drain(op);
  if (!state.backend->copy(to.data(), from.data(), from.bytes(), to_device))
    fail("{}: copying {} failed on GPU {}", op, describe_bytes(from.bytes()), state.device.number());
}

void* find_mapped(Context::State& state, const ConstView& host) {
  auto* first = static_cast<std::byte*>(const_cast<void*>(host.data()));
  if (state.device.is_vulkan())
    fail("mapped: an array is not mapped to GPUs of Vulkan, such as {}; upload it to a Buffer", name_of(state.device));
  if (host.size() == 0) return first;
  if (!first) fail("mapped: the array is null");
  auto* start = static_cast<std::byte*>(state.backend->mapped(first));
  if (!start || state.backend->mapped(first + host.bytes() - 1) != start + host.bytes() - 1)
    fail("mapped: {} {} array of shape {} at {} is not mapped to GPU {}", start ? "the end of the" : "the",
         name_of(host.type()), describe(host.extents()), host.data(), state.device.number());
  if (state.options.check_bounds) {
    Index& bytes = state.known_memory[std::uintptr_t(start)];
    bytes = greater(bytes, host.bytes());
  }
  return start;
}

}  // namespace

void* Context::State::allocate(Index bytes) {
  if (bytes == 0) return nullptr;
  if (bytes > backend->largest_allocation())
    throw OutOfMemory{fmt::format(
        "out of memory on the {}: {} are needed and {} are free, but its driver allows one array only {}", info.name,
        describe_bytes(bytes), describe_bytes(backend->free_memory()), describe_bytes(backend->largest_allocation()))};
  const BackendScope scope{*backend};
  void* address = backend->allocate(bytes);
  if (!address)
    throw OutOfMemory{fmt::format("out of memory on the {}: {} are needed and {} are free", info.name,
                                  describe_bytes(bytes), describe_bytes(backend->free_memory()))};
  if (options.check_bounds) known_memory[std::uintptr_t(address)] = bytes;
  return address;
}

void Context::State::release(void* address) noexcept {
  if (!address) return;
  known_memory.erase(std::uintptr_t(address));
  try {
    const BackendScope scope{*backend};
    if (queue() && !serves_first_use) backend->wait_before_free();
    backend->release(address);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed has lost its memory anyway
  }
}

void Context::State::check_address(std::string_view op, std::string_view name, const ConstView& view) const {
  if (view.size() == 0) return;
  const auto start = std::uintptr_t(view.data());
  if (start == 0) fail("{}: {} is null", op, name);
  if (start % size_of(view.type()) != 0) fail("{}: {} is not aligned to its type, {}", op, name, name_of(view.type()));
  if (!options.check_bounds) return;
  for (auto known = known_memory.upper_bound(start); known != known_memory.begin();) {
    --known;
    if (start + view.bytes() <= known->first + known->second) return;
  }
  fail("{}: {} does not lie within a Buffer or a mapped array of this context", op, name);
}

void Context::upload(ConstView host, View device) { copy(*state_, "upload", host, device, true); }
void Context::download(ConstView device, View host) { copy(*state_, "download", device, host, false); }

View Context::mapped(View host) { return {find_mapped(*state_, host), host.type(), host.extents(), host.strides()}; }
ConstView Context::mapped(ConstView host) {
  return {find_mapped(*state_, host), host.type(), host.extents(), host.strides()};
}

Index Context::free_memory() const {
  const BackendScope scope{*state_->backend};
  return state_->backend->free_memory();
}

Buffer::Buffer(Context& ctx, Type type, Shape extents)
    : View(ctx.state_->allocate(View{nullptr, type, extents}.bytes()), type, extents), state_(ctx.state_) {}

Buffer::Buffer(Buffer&& other) noexcept { *this = std::move(other); }

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  if (this == &other) return *this;
  if (state_) state_->release(data());
  View::operator=(std::exchange<View>(other, {}));
  state_ = std::move(other.state_);
  return *this;
}

Buffer::~Buffer() {
  if (state_) state_->release(data());
}

}  // namespace ferry
