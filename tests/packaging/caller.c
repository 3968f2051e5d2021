/* Usage: caller MODEL. Two threads each run a context of their own, between parallel loops of the caller's if it has
 * OpenMP. Prints the 8 ids that follow 1, 5, 7, if both agree and all else is right. */
#include <ferry/ferry.h>

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { kSize = 80, kIds = 8 };

typedef struct {
  const char *model, *bad_device;
  int32_t ids[kIds];
  double a[kSize * kSize], c[kSize * kSize];
  int sound;
} Work;

static void* run(void* argument) {
  Work* work = argument;
  ferry_context *ctx = NULL, *none = NULL;
  ferry_decoder* decoder = NULL;
  const int64_t length = 3;
  int64_t count = 0;
  int wrong = ferry_context_create(work->bad_device, NULL, &none) != FERRY_FAILED;
#ifdef _OPENMP
#pragma omp parallel for
#endif
  for (int i = 0; i < kSize * kSize; ++i) work->a[i] = 2;

  const ferry_view* a = FERRY_VIEW(work->a, FERRY_F64, kSize, kSize);
  wrong += ferry_context_create("host", NULL, &ctx) ||
           ferry_gemm(ctx, 1, a, a, 0, FERRY_VIEW(work->c, FERRY_F64, kSize, kSize)) ||
           ferry_decoder_open(ctx, work->model, &(ferry_decoder_options){.cache_tokens = 16}, &decoder) ||
           ferry_generate(decoder, 1, &length, (int32_t[]){1, 5, 7},
                          &(ferry_generation){.max_new = kIds, .ignore_end_ids = 1}, &count, work->ids);
#ifdef _OPENMP
#pragma omp parallel for reduction(+ : wrong)
#endif
  for (int i = 0; i < kSize * kSize; ++i) wrong += work->c[i] != 4 * kSize;

  work->sound = wrong == 0 && strstr(ferry_last_error(), work->bad_device) != NULL;
  if (!work->sound) fprintf(stderr, "%d wrong; the last error: %s\n", wrong, ferry_last_error());
  ferry_decoder_close(decoder);
  ferry_context_destroy(ctx);
  return NULL;
}

int main(int argc, char** argv) {
  static Work works[] = {{.bad_device = "first"}, {.bad_device = "second"}};
  pthread_t threads[2];
  if (argc != 2) return 2;
  for (int i = 0; i < 2; ++i) works[i].model = argv[1], pthread_create(&threads[i], NULL, run, &works[i]);
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
  if (!works[0].sound || !works[1].sound || memcmp(works[0].ids, works[1].ids, sizeof works[0].ids) != 0) return 1;
  for (int i = 0; i < kIds; ++i) printf("%d%c", works[0].ids[i], i + 1 < kIds ? ',' : '\n');
  return 0;
}
