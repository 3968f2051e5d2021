#include "lib/c/status.hpp"

#include <cstdio>

#include "lib/c/arguments.hpp"
#include "offload/build_config.hpp"
#include "offload/context_state.hpp"

namespace ferry {
namespace {

// An array, so that reporting a failure allocates nothing.
thread_local char last_error[4096];

ferry_status keep_error(ferry_status status, const char* text) {
  std::snprintf(last_error, sizeof last_error, "%s", text);
  return status;
}

}  // namespace

ferry_status internal::guard(void (*body)(const void*), const void* closure) noexcept {
  try {
    body(closure);
    return FERRY_OK;
  } catch (const OutOfMemory& error) {
    return keep_error(FERRY_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return keep_error(FERRY_OUT_OF_MEMORY, "out of host memory");
  } catch (const WorkspaceTooSmall& error) {
    return keep_error(FERRY_WORKSPACE_TOO_SMALL, error.what());
  } catch (const c::NoDevice& error) {
    return keep_error(FERRY_NO_DEVICE, error.what());
  } catch (const std::exception& error) {
    return keep_error(FERRY_FAILED, error.what());
  } catch (...) {
    return keep_error(FERRY_FAILED, "a callback threw an exception");
  }
}

}  // namespace ferry

const char* ferry_version() { return FERRY_VERSION; }
const char* ferry_last_error() { return ferry::last_error; }
