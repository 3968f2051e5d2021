// One call of an operator: its argument checks, then the choice and launch of its kernel.
#pragma once

#include <ferry/context.hpp>

#include <array>
#include <initializer_list>

#include "offload/first_use.hpp"
#include "offload/gpu.hpp"
#include "offload/launch.hpp"
#include "offload/ranges.hpp"
#include "offload/seam.hpp"
#include "offload/text.hpp"
#include "offload/workspace.hpp"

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

  /// Runs `kernel(launch)`, unless the call is part of a workspace query.
  template <class Kernel>
  void run_portable(const Kernel& kernel) {
    run_portable(0, [&](const Launch& launch, std::byte*) { kernel(launch); });
  }

  /// Likewise for `kernel(launch, workspace)`.
  template <class Kernel>
  void run_portable(Index workspace, const Kernel& kernel) {
    if (!claim(workspace)) return;
    const DriverScope scope{driver()};
    drain();
    const Range range{ranges(), op_};
    kernel(launch(), scratch());
    record({});
  }

  /// For an operator made of other calls, which record themselves. `steps(carver)` takes from the carver what must last
  /// between them. A rehearsal sizes their own workspace, and brings out any refusal before something is written.
  void compose(const std::function<void(Carver&)>& steps) const;

  /// Offers the arguments to a tuned kernel. False if the portable one is to run.
  template <class Arguments>
  bool run_tuned(tuned::Offer<Arguments> (*make_offer)(const tuned::Queue&, const Arguments&),
                 const Arguments& arguments) {
    if (!tries_tuned()) return false;
    const tuned::Offer<Arguments> offer = make_offer(queue(), arguments);
    if (offer.declined) {
      require(!needs_tuned(), "the tuned kernel declines these arguments: {}", offer.declined);
      return false;
    }
    if (!claim(offer.workspace)) return true;
    if (checks_first_use()) check(first_use(arguments), offer.fp8_activations);
    const DriverScope scope{driver()};
    const Range range{ranges(), op_};
    offer.launch(queue(), arguments, scratch());
    finish_tuned(offer.fp8_activations);
    return true;
  }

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
  bool tries_tuned() const;
  bool needs_tuned() const;
  bool checks_first_use() const;
  void check(const FirstUse& use, bool fp8_activations);
  tuned::Queue queue() const;
  Driver& driver() const;
  const Ranges& ranges() const;
  std::byte* scratch() const;
  void drain();
  void finish_tuned(bool fp8_activations);
  void record(KernelUse kind);

  Context& ctx_;
  Context::State& state_;
  const char* op_;
  std::vector<Argument> arguments_;
};

}  // namespace ferry
