#include "offload/ranges.hpp"

#include "offload/driver/driver.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define FERRY_NVTX(call) call
#else
#define FERRY_NVTX(call)
#endif

namespace ferry {

// The names find a copy that only a plug-in has loaded. The null name is the program and what it was linked with.
Ranges::Ranges() {
  // NVTX sets itself up at its first call, which two threads must not make at once.
  FERRY_NVTX([[maybe_unused]] static const bool ready = (nvtxInitialize(nullptr), true));
  const SharedLibrary roctx{
      {"librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so.0", "libroctx64.so.4", nullptr}, RTLD_NOLOAD};
  pop_ = roctx.find<int()>("roctxRangePop");
  push_ = pop_ ? roctx.find<int(const char*)>("roctxRangePushA") : nullptr;
}

void Ranges::push(const char* name) const {
  FERRY_NVTX(nvtxRangePushA(name));
  if (push_) push_(name);
}

void Ranges::pop() const {
  if (push_) pop_();
  FERRY_NVTX(nvtxRangePop());
}

}  // namespace ferry
