// By default an OpenMP thread that waits spins for many milliseconds. On a busy machine it then holds a processor that
// the thread it waits for needs, at every operator. A program that links this file spins briefly, and then sleeps,
// unless its user has set OMP_WAIT_POLICY or the runtime's own variable.
#include <omp.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace {

#ifdef KMP_VERSION_MAJOR

// LLVM's runtime reads its settings at its first call.
[[gnu::constructor]] void spin_briefly() {
  if (!std::getenv("OMP_WAIT_POLICY")) setenv("KMP_BLOCKTIME", "1", 0);
}

#else

// GNU's reads them as it loads, and has no call to change this one. So the program starts again before it has loaded.
void spin_briefly(int /*argc*/, char** argv, char** environment) {
  if (getauxval(AT_BASE) == 0) return;  // the dynamic linker was run by hand, with options that would be lost
  std::size_t count = 0;
  for (; environment[count]; ++count)
    if (const std::string_view entry = environment[count];
        entry.starts_with("OMP_WAIT_POLICY=") || entry.starts_with("GOMP_SPINCOUNT="))
      return;
  auto** longer = static_cast<const char**>(__builtin_alloca((count + 2) * sizeof(char*)));
  longer[0] = "GOMP_SPINCOUNT=1000";
  for (std::size_t i = 0; i <= count; ++i) longer[i + 1] = environment[i];
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  execve(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), argv, const_cast<char**>(longer));
}

[[gnu::used, gnu::section(".preinit_array")]] void (*const kBeforeLibraries)(int, char**, char**) = spin_briefly;

#endif

}  // namespace
