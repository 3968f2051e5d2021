// libomptarget settles on a memory model with the first images that it gets, and a library's constructor runs before
// the program's. On an APU Ferry's would choose zero-copy, and a program that requires unified shared memory would then
// be aborted as inconsistent. So where other code has images, Ferry's wait for its first use of a device. Where none
// has, they cannot wait: the runtime shows no device that it has no image for.
#include "offload/omp/registration.hpp"

#include <link.h>

#include <cstdlib>
#include <mutex>
#include <string_view>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are those of ld's --wrap
extern "C" void __real___tgt_register_lib(void* images);
extern "C" void __real___tgt_unregister_lib(void* images);

namespace ferry {
namespace {

constinit void *first_images = nullptr, *deferred_images = nullptr;

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers
std::string_view dynamic_names(const dl_phdr_info& object) {
  ElfW(Addr) address = 0, bytes = 0;
  for (const auto* segment = object.dlpi_phdr; segment != object.dlpi_phdr + object.dlpi_phnum; ++segment) {
    if (segment->p_type != PT_DYNAMIC) continue;
    for (auto* entry = reinterpret_cast<const ElfW(Dyn)*>(object.dlpi_addr + segment->p_vaddr); entry->d_tag; ++entry) {
      if (entry->d_tag == DT_STRTAB) address = entry->d_un.d_ptr;
      if (entry->d_tag == DT_STRSZ) bytes = entry->d_un.d_val;
    }
  }
  // The loader relocates the entry only where it can write to it.
  return {reinterpret_cast<const char*>(address < object.dlpi_addr ? address + object.dlpi_addr : address), bytes};
}
// NOLINTEND(performance-no-int-to-ptr)

bool others_have_images() {
  const auto has_images = [](dl_phdr_info* object, std::size_t, void*) -> int {
    const std::string_view path = object->dlpi_name, file = path.substr(path.rfind('/') + 1);
    return !file.starts_with("libferry") && !file.starts_with("libomptarget") &&
           dynamic_names(*object).find("__tgt_register_lib") != std::string_view::npos;
  };
  return dl_iterate_phdr(has_images, nullptr) != 0;
}

}  // namespace

const void* register_images() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (!deferred_images) return;
    __real___tgt_register_lib(deferred_images);
    // The last images to go shut the runtime down, which must come before a driver's own handler. The library's, from
    // its constructor, comes after.
    std::atexit([] { __real___tgt_unregister_lib(deferred_images); });
  });
  return reinterpret_cast<const void*>(&__real___tgt_register_lib);
}

const void* own_images() { return first_images; }

extern "C" void __wrap___tgt_register_lib(void* images) {
  if (!first_images) first_images = images;
  if (!deferred_images && others_have_images())
    deferred_images = images;
  else
    __real___tgt_register_lib(images);
}

extern "C" void __wrap___tgt_unregister_lib(void* images) {
  if (images != deferred_images) __real___tgt_unregister_lib(images);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace ferry
