#include "support/device.hpp"

#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include <cstring>
#include <mutex>
#include <numeric>
#include <random>
#include "offload/context_state.hpp"
#include "offload/target.hpp"

namespace ferry::test {
namespace {

// A Vulkan device is slow to open. It must be closed before `exit` takes the validation layers apart.
std::optional<Context> kept_open;

struct Closer : Catch::EventListenerBase {
  using EventListenerBase::EventListenerBase;
  void testRunEnded(const Catch::TestRunStats&) override { kept_open.reset(); }
};
CATCH_REGISTER_LISTENER(Closer)

}  // namespace

Context context() {
  const char* name = std::getenv("FERRY_TEST_DEVICE");
  Context ctx{choose_device(name ? name : "host").device, {.spin_wait = true, .check_bounds = true}};
  static std::once_flag first;
  if (is_vulkan()) std::call_once(first, [&] { kept_open.emplace(ctx.device()); });
  if (std::getenv("FERRY_TEST_EMULATED")) internal::skip_first_use_checks(ctx);
  return ctx;
}

std::vector<Kernels> kernel_choices(const Context& ctx) {
  if (ctx.has_tuned_kernels()) return {Kernels::portable, Kernels::tuned};
  return {Kernels::portable};
}

bool has_fp8(const Context& ctx) {
  const char* asked = std::getenv("FERRY_TUNED_TARGET");
  return ctx.has_tuned_kernels() && std::ranges::any_of(kTargets, [&](const Target& target) {
           return target.fp8_products && target.name == (asked ? asked : ctx.info().architecture);
         });
}

void require_tuned(const Context& ctx, Activations activations) {
  if (!ctx.has_tuned_kernels()) SKIP("this device has no tuned kernels");
  if (activations == Activations::fp8 && !has_fp8(ctx)) SKIP("this GPU does not multiply FP8");
}

void choose_tuned(Context& ctx, Activations activations) {
  require_tuned(ctx, activations);
  ctx.set_kernels(Kernels::tuned);
  ctx.set_activations(activations);
}

bool is_vulkan() {
  const char* name = std::getenv("FERRY_TEST_DEVICE");
  return name && std::string_view{name}.starts_with("vulkan");
}

void skip_on_vulkan(const char* lacking) {
  if (is_vulkan()) SKIP("Vulkan has no " << lacking);
}

bool is_emulated() {
  static const bool emulated = std::getenv("FERRY_TEST_EMULATED") || Context{Device::host()}.info().name == "emulator";
  return emulated;
}

bool is_real_gpu() {
  static const DeviceInfo info = context().info();
  return !is_emulated() && info.wave_width > 1 && info.architecture != "vulkan-software";
}

void skip_if_emulated() {
  if (is_emulated()) SKIP("too large for the emulator");
}

Array normal(Type type, Shape shape, Seed seed, double deviation) {
  std::mt19937_64 random{seed.value};
  std::normal_distribution<double> draw{0, deviation};
  Array array{type, shape};
  for (double& value : array.values) value = reference::round_to(type, draw(random));
  return array;
}

Array integers(Shape shape, Seed seed, int low, int high) {
  std::mt19937_64 random{seed.value};
  Array array{Type::i32, shape};
  for (double& value : array.values) value = low + int(random() % (high - low));
  return array;
}

Array list(std::vector<double> values, Type type) {
  const Shape shape{std::ssize(values)};
  return {type, shape, std::move(values)};
}

Array transposed(const Array& a) {
  Array turned{a.type, {a.shape[1], a.shape[0]}};
  for (Index i = 0; i < a.shape[0]; ++i)
    for (Index j = 0; j < a.shape[1]; ++j) turned.at(j, i) = a.at(i, j);
  return turned;
}

Array nans(Type type, Shape shape) { return {type, shape, type == Type::i32 ? -7.0 : NAN}; }

std::vector<double> shuffled(Index count, Seed seed) {
  std::vector<double> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937_64{seed.value});
  return order;
}

Quantized weights(Type type, Shape shape, Seed seed, Block fp8_block) {
  const double deviation = 1 / std::sqrt(std::max<double>(shape[shape.rank() - 1], 1));
  if (size_of(type) > 1) return {normal(type, shape, seed, deviation), {}};
  Quantized matrix = reference::quantize(normal(Type::f32, shape, seed, deviation), type,
                                         type == Type::e2m1x2 ? Block{1, 32} : fp8_block);
  std::mt19937_64 random{seed.value};
  for (double& scale : matrix.scales.values) scale = std::ldexp(scale, int(random() % 3) - 1);
  return matrix;
}

OnDevice::OnDevice(Context& ctx, const Array& array, Index padding) : ctx_(&ctx) {
  Shape padded = array.stored_shape();
  const int last = padded.rank() - 1;
  const Index columns = padded[last], row_bytes = columns * size_of(array.type);
  padded[last] += padding;
  buffer_ = Buffer{ctx, array.type, padded};
  View::operator=(buffer_.slice(last, 0, columns));

  const std::vector<std::byte> rows = array.bytes();
  std::vector<std::byte> all(buffer_.bytes(), std::byte{0xFF});
  for (Index row = 0; row < array.rows(); ++row)
    std::copy_n(rows.begin() + row * row_bytes, row_bytes, all.begin() + row * padded[last] * size_of(array.type));
  ctx.upload({all.data(), array.type, padded}, buffer_);
}

std::vector<std::byte> OnDevice::bytes() const {
  std::vector<std::byte> all(buffer_.bytes()), rows;
  ctx_->download(buffer_, {all.data(), type(), buffer_.extents()});
  const Index used = extent(rank() - 1) * size_of(type()), pitch = buffer_.extent(rank() - 1) * size_of(type());
  for (auto row = all.begin(); row != all.end(); row += pitch) {
    rows.insert(rows.end(), row, row + used);
    if (std::count(row + used, row + pitch, std::byte{0xFF}) != pitch - used) FAIL("a row's padding was written");
  }
  return rows;
}

Array OnDevice::download() const { return Array::from_bytes(type(), extents(), bytes()); }

WeightsOnDevice::WeightsOnDevice(Context& ctx, const Quantized& matrix, Index padding)
    : values_(ctx, matrix.values, padding) {
  values = values_;
  if (matrix.scales.shape.rank() == 0) return;
  scales = scales_.emplace(ctx, matrix.scales, padding);
  block = matrix.block;
}

}  // namespace ferry::test
