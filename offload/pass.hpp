// How a kernel is run, and how a backend lists its own.
#pragma once

#include <ferry/context.hpp>

#include <cstdint>
#include <vector>

#include "offload/target.hpp"
#include "offload/workspace.hpp"

namespace ferry {

class Backend;
struct FirstUse;

constexpr int kCounters = 1024;

/// A kernel is one function, which takes its scratch from the carver and queues its launches. It is gone through
/// twice: to size the workspace, and then to launch.
struct Pass {
  void* stream;
  int compute_units;
  Activations activations;
  std::uint32_t* counters;  ///< kCounters zeros on the device, which each kernel leaves as zeros.
  Carver carver;
  bool launches;
  Index room = INT64_MAX;  ///< The workspace that there is, for a kernel that can do with less than it would like.
  bool fast_f64 = false;   ///< `Backend::fast_f64`.
  bool insists = false;    ///< `Kernels::tuned`: a kernel does not decline for its speed.
  bool fp8_activations = false;   ///< Set by a kernel that rounds its input to FP8.
  bool int8_activations = false;  ///< Likewise, as it launches.
  Backend* backend = nullptr;
  bool portable = false;  ///< `Kernels::portable`, on a backend whose own kernels serve for that.
  bool plain = false;     ///< Set by one of those that does as it would under that choice, and so needs no check.
};

/// Why a backend's kernel does not take some checked arguments. Null if it does.
using Decline = const char*;

/// One of a backend's kernels. The type of its arguments says which operator it serves.
struct Candidate {
  template <class Arguments>
  static inline char tag_of = 0;  // not const, lest a linker fold them

  /// For `Decline kernel(Pass&, const Arguments&)`. Its Pass may be a derived class.
  template <auto kKernel>
  static Candidate of() {
    return []<class Own, class Arguments>(Decline (*)(Own&, const Arguments&)) {
      return Candidate{&tag_of<Arguments>, [](Pass& pass, const void* arguments) {
                         Own own{pass};
                         const Decline reason = kKernel(own, *static_cast<const Arguments*>(arguments));
                         return pass = own, reason;
                       }};
    }(kKernel);
  }

  const char* tag;
  Decline (*run)(Pass& pass, const void* arguments);
};

/// Of an operator's candidates, the first that does not decline runs.
struct KernelTable {
  Target target = {};
  std::vector<Candidate> candidates;
};

}  // namespace ferry
