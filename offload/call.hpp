// One call of an operator: its argument checks, then the choice and launch of its kernel.
#pragma once

#include <ferry/context.hpp>

#include <array>
#include <initializer_list>

#include "offload/backend.hpp"
#include "offload/first_use.hpp"
#include "offload/launch.hpp"
#include "offload/text.hpp"

namespace ferry {

struct BlasGemm;

/// In an expected shape, an extent that may be anything.
constexpr Index kAny = -1;

class Call {
 public:
  using Types = std::initializer_list<Type>;
  using Aliases = std::array<std::string_view, 2>;

  /// `op` is a string literal.
  Call(Context& ctx, const char* op);

  template <class... Arguments>
  void require(bool condition, fmt::format_string<Arguments...> format, Arguments&&... arguments) const {
    if (!condition) reject(format, fmt::make_format_args(arguments...));
  }

  void positive(std::string_view name, float value) const;

  /// Checks an argument with any strides.
  void strided(std::string_view name, const ConstView& view, Types types, const Shape& shape);
  /// Checks an argument with any rank and strides.
  void any_rank(std::string_view name, const ConstView& view, Types types);
  /// Checks an argument whose last dimension has no gaps, while the others may have any stride.
  void rows(std::string_view name, const ConstView& view, Types types, const Shape& shape);
  /// Checks a contiguous argument.
  void dense(std::string_view name, const ConstView& view, Types types, const Shape& shape);
  /// Makes a checked argument an output. It then shares no element with itself, nor with any argument that is checked
  /// before or after it, though it may be the very view that `may_be` names. If all outputs are empty, no kernel runs.
  void writes(std::string_view name, Aliases may_be = {});
  /// `rows` or `dense`, and `writes`.
  void output_rows(std::string_view name, const ConstView& view, Types types, const Shape& shape, Aliases may_be = {});
  void output_dense(std::string_view name, const ConstView& view, Types types, const Shape& shape, Aliases may_be = {});

  const Launch& launch() const;
  /// For the library's other parts.
  static Context::State& state_of(Context& ctx, const char* op);

  /// Runs `kernel(launch)`, unless the call is part of a workspace query. One that needs scratch is
  /// `kernel(launch, pass)`.
  template <class Kernel>
  void run_portable(const Kernel& kernel) {
    if constexpr (std::is_invocable_v<Kernel, const Launch&>) {
      run_passes([&](Pass& pass) { pass.launches ? kernel(launch()) : void(); });
    } else {
      run_passes([&](Pass& pass) { kernel(launch(), pass); });
    }
  }

  /// Runs the first of the backend's kernels that takes the arguments, or else `portable(launch, arguments)`, which may
  /// take a pass as well.
  template <class Arguments, class Portable>
  void run(const Arguments& arguments, const Portable& portable) {
    if (run_tuned(arguments)) return;
    if constexpr (std::is_invocable_v<Portable, const Launch&, const Arguments&>) {
      run_portable([&](const Launch& launch) { portable(launch, arguments); });
    } else {
      run_portable([&](const Launch& launch, Pass& pass) { portable(launch, arguments, pass); });
    }
  }

  /// For an operator whose tuned kernels serve only some of its types: to decline is then no error under
  /// `Kernels::tuned`.
  void allow_portable() { portable_allowed_ = true; }

  /// The first half of `run`. False if all decline.
  template <class Arguments>
  bool run_tuned(const Arguments& arguments) {
    return run_candidates(&Candidate::tag_of<Arguments>, &arguments, [&]() -> FirstUse {
      if constexpr (requires { first_use(arguments); }) return first_use(arguments);
      fail("{}: its tuned kernel has no check for its first use", op_);
    });
  }

  /// For an operator made of other calls, which record themselves. `steps(carver)` takes from the carver what must last
  /// between them. A rehearsal sizes their own workspace, and brings out any refusal before something is written.
  void compose(const std::function<void(Carver&)>& steps) const;

  /// Hands a product to the vendor's BLAS. False if the context does not want that.
  bool run_vendor(const BlasGemm& product);

 private:
  struct Argument {
    std::string name;
    ConstView view;
    bool written = false;
    Aliases may_be = {};
  };

  void keep_apart(const Argument& output, const Argument& other) const;
  [[noreturn]] void reject(fmt::string_view format, fmt::format_args arguments) const;
  bool claim(Index workspace) const;
  void run_passes(const std::function<void(Pass&)>& kernel);
  bool run_candidates(const char* tag, const void* arguments, const std::function<FirstUse()>& first_use);
  void check(const FirstUse& use, bool fp8_activations);
  Pass pass(bool launches) const;
  void record(KernelUse kind);

  Context& ctx_;
  Context::State& state_;
  const char* op_;
  std::vector<Argument> arguments_;
  Decline declined_ = nullptr;
  bool portable_allowed_ = false;
};

}  // namespace ferry
