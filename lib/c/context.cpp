// The C interface to contexts and their memory.
#include <utility>

#include "lib/c/arguments.hpp"
#include "offload/call.hpp"
#include "offload/context_state.hpp"

namespace ferry::c {
namespace {

Context open_context(const Arguments& a, const char* text, const ferry_context_options& given) {
  a.zeros(given.reserved);
  const ContextOptions options{.kernels = a.choice("kernels", given.kernels, Kernels::tuned),
                               .activations = a.activations(given.activations),
                               .spin_wait = given.spin_wait != 0,
                               .threads = given.threads,
                               .vendor_blas = given.vendor_blas != 0};
  const Device device =
      choose_device(text, given.by_local_rank ? std::optional{given.local_rank} : std::nullopt).device;
  try {
    return Context{device, options};
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    if (device.is_gpu() && options.threads >= 0) throw NoDevice{error.what()};
    throw;
  }
}

// Operators' names are string literals.
ferry_kernel_use use_of(const KernelUse& use) {
  return {
      use.op.empty() ? "" : use.op.data(), use.calls, use.tuned, use.fp8_activations, use.vendor, use.int8_activations};
}

Index*& query_of(const Arguments& a, ferry_context* ctx) {
  return Call::state_of(a.context(ctx), "query").workspace_query;
}

}  // namespace
}  // namespace ferry::c

using namespace ferry;
using namespace ferry::c;

ferry_status ferry_context_create(const char* device, const ferry_context_options* options, ferry_context** ctx) {
  return enter(__func__, [&](const Arguments& a) {
    a.given("ctx", ctx) = nullptr;
    Context opened = open_context(a, &a.given("device", device), options ? *options : ferry_context_options{});
    *ctx = new ferry_context{std::make_shared<Owned>(Owned{std::move(opened)})};
  });
}

void ferry_context_destroy(ferry_context* ctx) { delete ctx; }

ferry_status ferry_context_info(const ferry_context* ctx, ferry_device_info* info) {
  return enter(__func__, [&](const Arguments& a) {
    const Context& context = a.context(ctx);
    const DeviceInfo& i = context.info();
    a.given("info", info) = {i.name.c_str(),
                             i.architecture.c_str(),
                             i.pci_address.c_str(),
                             context.device().is_gpu(),
                             context.device().number(),
                             i.compute_units,
                             i.wave_width,
                             context.has_tuned_kernels()};
  });
}

ferry_status ferry_runtime_number(const ferry_context* ctx, int32_t* number) {
  return enter(__func__, [&](const Arguments& a) { a.given("number", number) = a.context(ctx).runtime_number(); });
}

ferry_status ferry_free_memory(const ferry_context* ctx, int64_t* bytes) {
  return enter(__func__, [&](const Arguments& a) { a.given("bytes", bytes) = a.context(ctx).free_memory(); });
}

ferry_status ferry_set_kernels(ferry_context* ctx, int32_t kernels) {
  return enter(__func__,
               [&](const Arguments& a) { a.context(ctx).set_kernels(a.choice("kernels", kernels, Kernels::tuned)); });
}

ferry_status ferry_set_activations(ferry_context* ctx, int32_t activations) {
  return enter(__func__, [&](const Arguments& a) { a.context(ctx).set_activations(a.activations(activations)); });
}

ferry_status ferry_last_kernel(const ferry_context* ctx, ferry_kernel_use* use) {
  return enter(__func__, [&](const Arguments& a) { a.given("use", use) = use_of(a.context(ctx).last_kernel()); });
}

ferry_status ferry_kernels_run(const ferry_context* ctx, int64_t room, ferry_kernel_use* uses, int64_t* count) {
  return enter(__func__, [&](const Arguments& a) {
    const std::vector<KernelUse> all = a.context(ctx).kernels_run();
    const auto filled = a.list("uses", uses, lesser(room, std::ssize(all)));
    a.given("count", count) = std::ssize(all);
    for (std::size_t i = 0; i < filled.size(); ++i) filled[i] = use_of(all[i]);
  });
}

ferry_status ferry_set_stream(ferry_context* ctx, void* stream) {
  return enter(__func__, [&](const Arguments& a) { a.context(ctx).set_stream(stream); });
}

ferry_status ferry_unset_stream(ferry_context* ctx) {
  return enter(__func__, [&](const Arguments& a) { a.context(ctx).set_stream(std::nullopt); });
}

ferry_status ferry_set_queued(ferry_context* ctx, int32_t queued) {
  return enter(__func__, [&](const Arguments& a) { a.context(ctx).set_queued(queued != 0); });
}

ferry_status ferry_synchronize(ferry_context* ctx) {
  return enter(__func__, [&](const Arguments& a) { a.context(ctx).synchronize(); });
}

ferry_status ferry_allocate(ferry_context* ctx, int64_t bytes, void** address) {
  return enter(__func__, [&](const Arguments& a) {
    a.given("address", address) = nullptr;
    if (bytes < 0) fail("ferry_allocate: bytes is {}; expected 0 or more", bytes);
    if (bytes > Index{1} << 59) throw OutOfMemory{fmt::format("out of memory: {} are needed", describe_bytes(bytes))};
    Buffer buffer{a.context(ctx), Type::e8m0, {bytes}};
    if (void* start = buffer.data()) *address = ctx->owned->allocations.emplace(start, std::move(buffer)).first->first;
  });
}

ferry_status ferry_free(ferry_context* ctx, void* address) {
  return enter(__func__, [&](const Arguments& a) {
    if (a.given("ctx", ctx).owned->allocations.erase(address) == 0 && address)
      fail("ferry_free: {} is no allocation of this context", address);
  });
}

ferry_status ferry_upload(ferry_context* ctx, const ferry_view* host, const ferry_view* device) {
  return enter(__func__, [&](const Arguments& a) {
    a.context(ctx).upload(a.view("host", &a.given("host", host)), a.view("device", &a.given("device", device)));
  });
}

ferry_status ferry_download(ferry_context* ctx, const ferry_view* device, const ferry_view* host) {
  return enter(__func__, [&](const Arguments& a) {
    a.context(ctx).download(a.view("device", &a.given("device", device)), a.view("host", &a.given("host", host)));
  });
}

ferry_status ferry_mapped(ferry_context* ctx, const ferry_view* host, ferry_view* device) {
  return enter(__func__, [&](const Arguments& a) {
    void* address = a.context(ctx).mapped(a.view("host", &a.given("host", host))).data();
    a.given("device", device) = *host;
    device->data = address;
  });
}

ferry_status ferry_begin_workspace_query(ferry_context* ctx) {
  return enter(__func__, [&](const Arguments& a) {
    if (query_of(a, ctx)) fail("ferry_begin_workspace_query: a query has already begun");
    query_of(a, ctx) = &(ctx->owned->queried = 0);
  });
}

ferry_status ferry_end_workspace_query(ferry_context* ctx, int64_t* bytes) {
  return enter(__func__, [&](const Arguments& a) {
    if (!std::exchange(query_of(a, ctx), nullptr)) fail("ferry_end_workspace_query: no query has begun");
    a.given("bytes", bytes) = ctx->owned->queried;
  });
}

ferry_status ferry_workspace_size(const ferry_context* ctx, int64_t* bytes) {
  return enter(__func__, [&](const Arguments& a) { a.given("bytes", bytes) = a.context(ctx).workspace_size(); });
}

ferry_status ferry_reserve_workspace(ferry_context* ctx, int64_t bytes) {
  return enter(__func__, [&](const Arguments& a) { a.context(ctx).reserve_workspace(bytes); });
}

ferry_status ferry_use_workspace(ferry_context* ctx, void* address, int64_t bytes) {
  return enter(__func__, [&](const Arguments& a) { a.context(ctx).use_workspace({address, Type::e8m0, {bytes}}); });
}
