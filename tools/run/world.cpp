#include "tools/run/world.hpp"

#include <dlfcn.h>

#include "offload/text.hpp"

namespace ferry::tools {

// Open MPI's own plug-ins need its symbols to be global.
std::unique_ptr<World> start_world(int transport) {
  void* plug_in = dlopen("libferry_run_mpi.so", RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
  void* entry = plug_in ? dlsym(plug_in, "ferry_run_world") : nullptr;
  if (!entry) fail("--mpi needs a build with -DFERRY_MPI=ON, and its MPI on the library path: {}", dlerror());
  return std::unique_ptr<World>{reinterpret_cast<decltype(&ferry_run_world)>(entry)(transport)};
}

}  // namespace ferry::tools
