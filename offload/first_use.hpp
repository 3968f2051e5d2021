// The check of a tuned kernel against the portable one, on a GPU where tuned kernels have never run.
#pragma once

#include <ferry/context.hpp>

#include <functional>
#include <string>

namespace ferry {

/// What `first_use(arguments)` answers for an operator's checked arguments. The cases are in ops/*/first_use.cpp.
struct FirstUse {
  /// Tells the operator's kernels apart, as in "bf16 x and e4m3 weights".
  std::string variant;
  /// Runs every kernel of that variant on small cases, and throws Error at the first difference.
  std::function<void(Context& spare)> compare;
};

}  // namespace ferry
