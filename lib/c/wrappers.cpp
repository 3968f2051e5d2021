// The C functions of the operators whose arguments differ from those in C++. The rest are generated.
#include <ferry/gemm.hpp>

#include "lib/c/arguments.hpp"

using namespace ferry;
using namespace ferry::c;

ferry_status ferry_sgemm(ferry_context* ctx, int32_t layout, int32_t transpose_a, int32_t transpose_b, int64_t m,
                         int64_t n, int64_t k, float alpha, const float* a, int64_t lda, const float* b, int64_t ldb,
                         float beta, float* c, int64_t ldc) {
  return ferry_gemm_strided_batched(ctx, FERRY_F32, layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, 0, b, ldb,
                                    0, beta, c, ldc, 0, 1);
}

ferry_status ferry_dgemm(ferry_context* ctx, int32_t layout, int32_t transpose_a, int32_t transpose_b, int64_t m,
                         int64_t n, int64_t k, double alpha, const double* a, int64_t lda, const double* b, int64_t ldb,
                         double beta, double* c, int64_t ldc) {
  return ferry_gemm_strided_batched(ctx, FERRY_F64, layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, 0, b, ldb,
                                    0, beta, c, ldc, 0, 1);
}

ferry_status ferry_gemm_strided_batched(ferry_context* ctx, int32_t type, int32_t layout, int32_t transpose_a,
                                        int32_t transpose_b, int64_t m, int64_t n, int64_t k, double alpha,
                                        const void* a, int64_t lda, int64_t stride_a, const void* b, int64_t ldb,
                                        int64_t stride_b, double beta, void* c, int64_t ldc, int64_t stride_c,
                                        int64_t batch) {
  return enter(__func__, [&](const Arguments& in) {
    gemm_strided_batched(in.context(ctx), in.type("type", type).value_or(Type::f32),
                         in.choice("layout", layout, Layout::column_major, FERRY_ROW_MAJOR),
                         in.choice("transpose_a", transpose_a, Transpose::yes, FERRY_NO_TRANSPOSE),
                         in.choice("transpose_b", transpose_b, Transpose::yes, FERRY_NO_TRANSPOSE), m, n, k, alpha, a,
                         lda, stride_a, b, ldb, stride_b, beta, c, ldc, stride_c, batch);
  });
}

ferry_status ferry_quantize(ferry_context* ctx, const ferry_view* x, const ferry_weights* out, int32_t rule,
                            const ferry_view* importance) {
  return enter(__func__, [&](const Arguments& a) {
    const std::optional<Block> block = a.weights("out", out).block;
    quantize(a.context(ctx), a.view("x", x), a.view("values", &out->values), a.view("scales", &out->scales), block,
             a.choice("rule", rule, ScaleRule::least_error), a.view("importance", importance));
  });
}

ferry_status ferry_rope_frequencies(int64_t width, double theta, const ferry_yarn* yarn, float* frequencies) {
  return enter(__func__, [&](const Arguments& a) {
    std::optional<Yarn> stretch;
    if (yarn)
      stretch = {yarn->factor, yarn->original_length, unless_zero(yarn->beta_fast, Yarn{}.beta_fast),
                 unless_zero(yarn->beta_slow, Yarn{}.beta_slow), !yarn->no_truncation};
    const std::vector<float> values = rope_frequencies(width, theta, stretch);
    std::ranges::copy(values, a.list("frequencies", frequencies, width / 2).begin());
  });
}
