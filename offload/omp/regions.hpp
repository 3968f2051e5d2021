// libomptarget waits for every target region, and orders those with `nowait` on the host, which takes longer still. So
// the library takes the call that Clang makes for a region, and has a backend put the same kernel on a stream.
#pragma once

#include <cstdint>
#include <exception>
#include <span>
#include <string_view>
#include <vector>

namespace ferry::regions {

/// The library's ELF files, one for each architecture. None if its compiler's interface is not one that is known here.
std::vector<std::string_view> images();

/// The kernel's name in each image.
const char* name_of(const void* region);

struct Launch {
  const void* region;
  std::uint32_t teams, threads;
  std::span<void*> parameters;  ///< Their values, of 8 bytes each.
};

/// While one lasts, it gets the regions that its thread starts.
class Taker {
 public:
  Taker();
  Taker(const Taker&) = delete;
  Taker& operator=(const Taker&) = delete;
  virtual ~Taker();

  virtual void take(const Launch& launch) = 0;

  /// What the first to fail threw, since no exception can leave a region. Later ones are dropped.
  std::exception_ptr failure;

 private:
  Taker* outer_;
};

}  // namespace ferry::regions
