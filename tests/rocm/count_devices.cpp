// A program that links Ferry, and prints how many devices OpenMP shows.
#include <ferry/ferry.h>

#include <omp.h>
#include <cstdio>

#ifdef UNIFIED
#pragma omp requires unified_shared_memory
void never_called(int* x) {
#pragma omp target
  *x = 1;
}
#endif

int main() { std::printf("%d%s\n", omp_get_num_devices(), ferry_last_error()); }
