#pragma once

#include <ferry/ferry.h>
#include <ferry/error.hpp>

namespace ferry::internal {

/// Runs `body` for a C function: what it throws becomes a status, and the text of `ferry_last_error`. Exported for
/// libferry_mpi alone.
FERRY_API ferry_status guard(void (*body)(const void* closure), const void* closure) noexcept;

template <class Body>
ferry_status guard(const Body& body) noexcept {
  return guard([](const void* closure) { (*static_cast<const Body*>(closure))(); }, &body);
}

}  // namespace ferry::internal
