#pragma once

#include <ferry/context.hpp>

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ferry {

/// An input or an output, as the file declares it.
struct Port {
  std::string name;
  Type type = Type::f32;
  std::optional<std::vector<Index>> shape;  ///< An extent of -1 is free. Without a shape, so is the rank.
};

/// How a network runs on arrays of some shapes, types and strides.
struct PlanInfo {
  Index steps = 0;          ///< After fusion. Most are one launch.
  Index scratch_bytes = 0;  ///< For the arrays between them.
  Index live_bytes = 0;     ///< The most of those that are needed at once.
};

/// A network from an ONNX file. It runs on a context's device, on the caller's own arrays. The context must outlive it,
/// and one thread uses the two at a time.
///
/// Views come in the order of the ports, with any strides; a scalar is a view of one element. A floating-point port
/// takes an array of f64, f32, bf16 or f16 whatever its own type, and an i64 input takes i32 too. No output may share
/// an element with another array.
class FERRY_API Network {
 public:
  /// Throws Error if the file is damaged or past a limit, or with a list of all that Ferry cannot run in it.
  Network(Context& ctx, const std::filesystem::path& file);
  Network(Network&&) noexcept;
  Network& operator=(Network&&) noexcept;
  ~Network();

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  /// The shapes that `run` expects of the outputs. That of a scalar has the rank 0.
  std::vector<Shape> output_shapes(std::span<const ConstView> inputs);

  /// The first call with some shapes, types and strides makes a plan, and the 16 latest are kept. With a plan, a call
  /// allocates nothing. It needs at most 20 MiB of the context's workspace, and is complete on return.
  ///
  /// Throws Error, having written nothing, if the arrays do not suit the network. An index out of range is an Error
  /// too, after which the outputs are unspecified; nothing else was read or written.
  void run(std::span<const ConstView> inputs, std::span<const View> outputs);
  void run(std::initializer_list<ConstView> inputs, std::initializer_list<View> outputs) {
    run(std::span{inputs.begin(), inputs.size()}, std::span{outputs.begin(), outputs.size()});
  }
  void run(ConstView input, View output) { run(std::span{&input, 1}, std::span{&output, 1}); }

  /// Of the latest `run`.
  PlanInfo last_plan() const;

  /// Makes errors list the arrays' extents from the last dimension to the first, for a caller whose arrays are
  /// column-major with the batch last.
  void reverse_shapes_in_errors(bool reversed);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferry
