// A ROCTx library that prints its ranges.
#include <cstdio>

extern "C" {
[[gnu::visibility("default")]] int roctxRangePushA(const char* name) { return std::fprintf(stderr, "push %s\n", name); }
[[gnu::visibility("default")]] int roctxRangePop() { return std::fputs("pop\n", stderr); }
}
