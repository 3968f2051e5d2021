// What must hold for any bytes given as a model: loading it, planning it and running it either work or throw Error.
#pragma once

#include <sys/mman.h>
#include <unistd.h>
#include <ferry/buffer.hpp>
#include <ferry/network.hpp>

#include <algorithm>
#include <deque>
#include <stdexcept>

namespace ferry::test {

/// Whether it ran. What would take much memory is only planned.
inline bool network_is_sound(Context& ctx, std::string_view bytes) try {
  constexpr Index kMost = 1 << 14;
  static const int file = memfd_create("fuzz", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != ssize_t(bytes.size()))
    throw std::logic_error{"it is not written"};
  Network network{ctx, "/proc/self/fd/" + std::to_string(file)};
  std::deque<Buffer> held;
  const auto array = [&](Type type, std::vector<Index> extents) -> View {
    if (extents.empty()) extents = {1};
    std::ranges::replace(extents, -1, 4);
    if (View{nullptr, type, Shape{extents}}.size() > kMost) throw Error{"too large"};
    const View view = held.emplace_back(ctx, type, Shape{extents});
    std::vector<Index> words(view.size());
    for (Index i = 0; i < view.size() && type == Type::i64; ++i) words[i] = (i + std::ssize(bytes)) % 3;
    ctx.upload({words.data(), type, view.extents()}, view);
    return view;
  };
  std::vector<ConstView> inputs;
  for (const Port& port : network.inputs())
    inputs.emplace_back(array(port.type, port.shape.value_or(std::vector<Index>{2, 3})));
  std::vector<View> outputs;
  for (const Shape& shape : network.output_shapes(inputs))
    outputs.push_back(array(network.outputs()[outputs.size()].type, {shape.begin(), shape.end()}));
  try {
    ctx.workspace_for([&] { network.run(inputs, outputs); });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a query cannot read inputs that give shapes
  }
  if (network.last_plan().scratch_bytes > 64 * kMost) return false;
  network.run(inputs, outputs);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace ferry::test
