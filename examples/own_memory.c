/* The power method, on memory from omp_target_alloc. The program's own target regions alternate with Ferry's operators.
 *
 * Usage: own-memory [auto|host|gpu:N]. It fails unless it finds the matrix's known largest eigenvalue. */
#include <ferry/ferry.h>

#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSize = 300, kSteps = 30 };

static void check(ferry_status status) {
  if (status == FERRY_OK) return;
  fprintf(stderr, "%s\n", ferry_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  ferry_context* ctx = NULL;
  ferry_device_info info;
  check(ferry_context_create(argc > 1 ? argv[1] : "auto", NULL, &ctx));
  check(ferry_context_info(ctx, &info));
  const int gpu = info.is_gpu, device = gpu ? info.number : omp_get_initial_device();

  /* One allocation: any address within it will do. */
  double* a = omp_target_alloc(sizeof(double) * (kSize * kSize + 2 * kSize + 1), device);
  if (!a) return 1;
  double *x = a + kSize * kSize, *y = x + kSize, *largest = y + kSize, eigenvalue = 0;

  /* 2 * identity + ones, whose largest eigenvalue is 2 + kSize. */
#pragma omp target teams distribute parallel for if (target : gpu) device(device) is_device_ptr(a, x)
  for (int i = 0; i < kSize * kSize; ++i) {
    a[i] = i / kSize == i % kSize ? 3 : 1;
    if (i < kSize) x[i] = i;
  }

  /* An operator is complete on return, so a task with `depend` clauses orders it among others.
   * The primary thread makes them: on the host, LLVM's runtime can abort if another meets a `teams` region. */
#pragma omp parallel num_threads(2)
#pragma omp masked
  for (int step = 0; step < kSteps; ++step) {
#pragma omp task depend(in : x[0]) depend(out : y[0])
    {
      check(ferry_dgemm(ctx, FERRY_COLUMN_MAJOR, FERRY_NO_TRANSPOSE, FERRY_NO_TRANSPOSE, kSize, 1, kSize, 1, a, kSize,
                        x, kSize, 0, y, kSize));
      check(ferry_reduce(ctx, FERRY_MAX_ABS, FERRY_VIEW(y, FERRY_F64, 1, kSize), FERRY_VIEW(largest, FERRY_F64, 1)));
    }
#pragma omp target teams distribute parallel for if (target : gpu) device(device) is_device_ptr(x, y, largest) \
    depend(in : y[0]) depend(out : x[0])
    for (int i = 0; i < kSize; ++i) x[i] = y[i] / *largest;
  }

  check(ferry_download(ctx, FERRY_VIEW(largest, FERRY_F64, 1), FERRY_VIEW(&eigenvalue, FERRY_F64, 1)));
  printf("on the %s, the largest eigenvalue is %.12g\n", info.name, eigenvalue);
  omp_target_free(a, device);
  ferry_context_destroy(ctx);
  return fabs(eigenvalue - (2 + kSize)) < 1e-9 ? 0 : 1;
}
