// What operator tests share: the device under test, seeded data, and arrays on that device.
#pragma once

#include <ferry/buffer.hpp>

#include <optional>

#include "support/catch.hpp"
#include "tests/reference/transfer.hpp"

namespace ferry::test {

using reference::Array;
using reference::Quantized;
using reference::worst_ratio;

/// On the device that FERRY_TEST_DEVICE names, or the host, with `check_bounds` set.
Context context();

/// `Kernels::portable`, and `Kernels::tuned` too where there are such kernels.
std::vector<Kernels> kernel_choices(const Context& ctx);

bool is_vulkan();
/// Skips the case there, where only what the decoders need has shaders; or only if it is in f64.
void skip_on_vulkan(const char* lacking);
inline void skip_f64_on_vulkan(Type type) {
  if (type == Type::f64) skip_on_vulkan("f64");
}

bool is_emulated();
/// `full`, or `emulated` in the emulator, which is far slower than a GPU.
template <class T>
T sized(T full, T emulated) {
  return is_emulated() ? emulated : full;
}
bool is_real_gpu();
/// `full` only on a real GPU, for a size that is there to fill one.
template <class T>
T to_fill_a_gpu(T full, T elsewhere) {
  return is_real_gpu() ? full : elsewhere;
}
inline bool queues_portable(const Context& ctx) { return is_real_gpu() && ctx.info().architecture.starts_with("sm_"); }
/// For a case that cannot be sized down.
void skip_if_emulated();

/// Whether the device's tuned kernels can multiply FP8.
bool has_fp8(const Context& ctx);
/// Skips the test unless there are tuned kernels for these activations.
void require_tuned(const Context& ctx, Activations activations = Activations::wide);
/// Likewise, and then sets `Kernels::tuned` and these activations.
void choose_tuned(Context& ctx, Activations activations);

struct Seed {
  std::uint64_t value;
};

Array normal(Type type, Shape shape, Seed seed, double deviation = 1);
/// i32 from `low` up to but not including `high`.
Array integers(Shape shape, Seed seed, int low, int high);
Array list(std::vector<double> values, Type type = Type::i32);
/// An output's first contents, so that an element left unwritten fails.
Array nans(Type type, Shape shape);
/// Of a matrix.
Array transposed(const Array& a);
/// A permutation of 0 to count - 1.
std::vector<double> shuffled(Index count, Seed seed);

/// Random weights of any format, of a size that keeps a product near 1. Their scales differ from block to block.
Quantized weights(Type type, Shape shape, Seed seed, Block fp8_block = {128, 128});

/// A copy of an array on the device. Each row is followed by `padding` elements with all bits set, which `download`
/// requires to be untouched.
class OnDevice : public View {
 public:
  OnDevice(Context& ctx, const Array& array, Index padding = 0);
  Array download() const;
  std::vector<std::byte> bytes() const;

 private:
  Context* ctx_;
  Buffer buffer_;
};

class WeightsOnDevice : public Weights {
 public:
  WeightsOnDevice(Context& ctx, const Quantized& matrix, Index padding = 0);

 private:
  OnDevice values_;
  std::optional<OnDevice> scales_;
};

}  // namespace ferry::test

template <>
struct Catch::StringMaker<ferry::Type> {
  static std::string convert(ferry::Type type) { return std::string{name_of(type)}; }
};
