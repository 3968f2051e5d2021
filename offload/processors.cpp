#include "offload/processors.hpp"

#include <dlfcn.h>
#include <link.h>
#include <omp.h>

#include <mutex>
#include <string>
#include <vector>

namespace ferry::internal {
namespace {

struct Places {
  int (*count)();
  int (*size)(int place);
  void (*list)(int place, int* processors);

  void add_to(cpu_set_t& mask) const {
    for (int place = 0; count && size && list && place < count(); ++place) {
      std::vector<int> processors(size(place));
      list(place, processors.data());
      for (const int processor : processors) CPU_SET(processor, &mask);
    }
  }
};

// GNU's runtime binds the main thread as it loads. Wheels carry copies of it, whose names have a suffix.
void add_gnu_places(cpu_set_t& mask) {
  std::vector<std::string> copies;
  const auto note = [](dl_phdr_info* object, std::size_t, void* names) {
    if (const std::string path = object->dlpi_name; path.find("libgomp", path.rfind('/') + 1) != std::string::npos)
      static_cast<decltype(copies)*>(names)->push_back(path);
    return 0;
  };
  dl_iterate_phdr(note, &copies);
  for (const std::string& path : copies)
    if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      Places{reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places")),
             reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs")),
             reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"))}
          .add_to(mask);
      dlclose(library);
    }
}

}  // namespace

void start_openmp() {
  static std::once_flag once;
  std::call_once(once, [] {
    cpu_set_t own{};
    if (sched_getaffinity(0, sizeof own, &own) != 0) return;
    cpu_set_t all = own;
    add_gnu_places(all);
    if (CPU_EQUAL(&all, &own) || sched_setaffinity(0, sizeof all, &all) != 0) return;
    omp_get_num_procs();
    sched_setaffinity(0, sizeof own, &own);
  });
}

cpu_set_t job_processors() {
  start_openmp();
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof mask, &mask);
  Places{omp_get_num_places, omp_get_place_num_procs, omp_get_place_proc_ids}.add_to(mask);
  return mask;
}

}  // namespace ferry::internal
