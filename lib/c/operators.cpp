// The C interface to the operators.
#include <ferry/attention.hpp>
#include <ferry/elementwise.hpp>
#include <ferry/gemm.hpp>
#include <ferry/indexer.hpp>
#include <ferry/linear.hpp>
#include <ferry/norm.hpp>
#include <ferry/reduce.hpp>

#include "lib/c/arguments.hpp"

namespace ferry::c {
namespace {

Mlp mlp_of(const Experts& weights) { return {weights.gate, weights.up, weights.down}; }

std::optional<Embedding> embedding_of(const Arguments& a, const ferry_embedding* e) {
  if (!e) return std::nullopt;
  return Embedding{a.view("table", &e->table), a.view("out", &e->out), a.view("gain", &e->gain),
                   unless_zero(e->eps).value_or(Embedding{}.eps), a.view("normed", &e->normed)};
}

Attention attention_of(const Arguments& a, const ferry_attention& x) {
  return {a.view("q", &x.q),
          a.view("q_rotary", &x.q_rotary),
          a.view("keys", &x.keys),
          a.view("gain", &x.gain),
          unless_zero(x.eps).value_or(Attention{}.eps),
          a.rotation(&x.rotation),
          float(unless_zero(x.scale, 1)),
          a.view("cache", &x.cache)};
}

std::optional<Indexer> indexer_of(const Arguments& a, const ferry_indexer* x) {
  if (!x) return std::nullopt;
  return Indexer{a.view("q", &x->q),
                 a.view("weights", &x->weights),
                 a.view("keys", &x->keys),
                 a.view("gain", &x->gain),
                 a.view("bias", &x->bias),
                 unless_zero(x->eps).value_or(Indexer{}.eps),
                 a.choice("pairing", x->pairing, Pairing::half_split),
                 x->hadamard != 0,
                 float(unless_zero(x->scale, 1)),
                 a.view("cache", &x->cache)};
}

}  // namespace
}  // namespace ferry::c

using namespace ferry;
using namespace ferry::c;

ferry_status ferry_gemm(ferry_context* ctx, double alpha, const ferry_view* a, const ferry_view* b, double beta,
                        const ferry_view* c) {
  return enter(__func__, [&](const Arguments& in) {
    gemm(in.context(ctx), alpha, in.view("a", a), in.view("b", b), beta, in.view("c", c));
  });
}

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

ferry_status ferry_convert(ferry_context* ctx, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) { convert(a.context(ctx), a.view("x", x), a.view("out", out)); });
}

ferry_status ferry_quantize(ferry_context* ctx, const ferry_view* x, const ferry_weights* out, int32_t rule,
                            const ferry_view* importance) {
  return enter(__func__, [&](const Arguments& a) {
    const std::optional<Block> block = a.weights("out", out).block;
    quantize(a.context(ctx), a.view("x", x), a.view("values", &out->values), a.view("scales", &out->scales), block,
             a.choice("rule", rule, ScaleRule::least_error), a.view("importance", importance));
  });
}

ferry_status ferry_dequantize(ferry_context* ctx, const ferry_weights* matrix, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    dequantize(a.context(ctx), a.weights("matrix", matrix), a.view("out", out));
  });
}

ferry_status ferry_linear(ferry_context* ctx, const ferry_view* x, const ferry_weights* weights,
                          const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    linear(a.context(ctx), a.view("x", x), a.weights("weights", weights), a.view("out", out));
  });
}

ferry_status ferry_batched_linear(ferry_context* ctx, const ferry_view* x, const ferry_weights* weights,
                                  const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    batched_linear(a.context(ctx), a.view("x", x), a.weights("weights", weights), a.view("out", out));
  });
}

ferry_status ferry_grouped_linear(ferry_context* ctx, const ferry_view* x, const ferry_view* groups,
                                  const ferry_weights* weights, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    grouped_linear(a.context(ctx), a.view("x", x), a.view("groups", groups), a.weights("weights", weights),
                   a.view("out", out));
  });
}

ferry_status ferry_rms_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* gain, double eps,
                            const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    rms_norm(a.context(ctx), a.view("x", x), a.view("gain", gain), eps, a.view("out", out));
  });
}

ferry_status ferry_add_rms_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* residual,
                                const ferry_view* gain, double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    add_rms_norm(a.context(ctx), a.view("x", x), a.view("residual", residual), a.view("gain", gain), eps,
                 a.view("out", out));
  });
}

ferry_status ferry_layer_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* gain, const ferry_view* bias,
                              double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    layer_norm(a.context(ctx), a.view("x", x), a.view("gain", gain), a.view("bias", bias), eps, a.view("out", out));
  });
}

ferry_status ferry_reduce(ferry_context* ctx, int32_t reduction, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    reduce(a.context(ctx), a.choice("reduction", reduction, Reduction::max_abs), a.view("x", x), a.view("out", out));
  });
}

ferry_status ferry_softmax(ferry_context* ctx, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) { softmax(a.context(ctx), a.view("x", x), a.view("out", out)); });
}

ferry_status ferry_bias_activate(ferry_context* ctx, const ferry_view* x, const ferry_view* bias, int32_t activation,
                                 const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    bias_activate(a.context(ctx), a.view("x", x), a.view("bias", bias),
                  a.choice("activation", activation, Activation::tanh), a.view("out", out));
  });
}

ferry_status ferry_swiglu(ferry_context* ctx, const ferry_view* gate, const ferry_view* up, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    swiglu(a.context(ctx), a.view("gate", gate), a.view("up", up), a.view("out", out));
  });
}

ferry_status ferry_embed(ferry_context* ctx, const ferry_view* table, const ferry_view* ids, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    embed(a.context(ctx), a.view("table", table), a.view("ids", ids), a.view("out", out));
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

ferry_status ferry_rope(ferry_context* ctx, const ferry_view* x, const ferry_view* positions,
                        const ferry_rotation* rotation, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    rope(a.context(ctx), a.view("x", x), a.view("positions", positions), a.rotation(rotation), a.view("out", out));
  });
}

ferry_status ferry_route(ferry_context* ctx, const ferry_view* logits, const ferry_routing* routing,
                         const ferry_view* ids, const ferry_view* weights) {
  return enter(__func__, [&](const Arguments& a) {
    route(a.context(ctx), a.view("logits", logits), a.routing(routing), a.view("ids", ids), a.view("weights", weights));
  });
}

ferry_status ferry_experts(ferry_context* ctx, const ferry_view* x, const ferry_view* ids,
                           const ferry_mlp_weights* stack, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    experts(a.context(ctx), a.view("x", x), a.view("ids", ids), a.experts("stack", stack), a.view("out", out));
  });
}

ferry_status ferry_weighted_sum(ferry_context* ctx, const ferry_view* y, const ferry_view* weights,
                                const ferry_view* addend, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    weighted_sum(a.context(ctx), a.view("y", y), a.view("weights", weights), a.view("addend", addend),
                 a.view("out", out));
  });
}

ferry_status ferry_write_cache(ferry_context* ctx, const ferry_view* rows, const ferry_view* slots,
                               const ferry_view* cache) {
  return enter(__func__, [&](const Arguments& a) {
    write_cache(a.context(ctx), a.view("rows", rows), a.view("slots", slots), a.view("cache", cache));
  });
}

ferry_status ferry_find_slots(ferry_context* ctx, const ferry_view* positions, const ferry_batch* batch,
                              const ferry_view* cache, const ferry_view* slots) {
  return enter(__func__, [&](const Arguments& a) {
    find_slots(a.context(ctx), a.view("positions", positions), a.batch(batch), a.view("cache", cache),
               a.view("slots", slots));
  });
}

ferry_status ferry_multi_head_attention(ferry_context* ctx, const ferry_view* q, const ferry_view* k,
                                        const ferry_view* v, double scale, int32_t mask, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    multi_head_attention(a.context(ctx), a.view("q", q), a.view("k", k), a.view("v", v), scale,
                         a.choice("mask", mask, Mask::causal), a.view("out", out));
  });
}

ferry_status ferry_mla_dense(ferry_context* ctx, const ferry_view* q, const ferry_view* cache, const ferry_batch* batch,
                             double scale, const ferry_view* out, const ferry_view* lse) {
  return enter(__func__, [&](const Arguments& a) {
    mla_dense(a.context(ctx), a.view("q", q), a.view("cache", cache), a.batch(batch), float(scale), a.view("out", out),
              a.view("lse", lse));
  });
}

ferry_status ferry_mla_sparse(ferry_context* ctx, const ferry_view* q, const ferry_view* cache, const ferry_view* slots,
                              double scale, const ferry_view* out, const ferry_view* lse) {
  return enter(__func__, [&](const Arguments& a) {
    mla_sparse(a.context(ctx), a.view("q", q), a.view("cache", cache), a.view("slots", slots), float(scale),
               a.view("out", out), a.view("lse", lse));
  });
}

ferry_status ferry_merge_attention(ferry_context* ctx, const ferry_view* parts, const ferry_view* part_lse,
                                   const ferry_view* out, const ferry_view* lse) {
  return enter(__func__, [&](const Arguments& a) {
    merge_attention(a.context(ctx), a.view("parts", parts), a.view("part_lse", part_lse), a.view("out", out),
                    a.view("lse", lse));
  });
}

ferry_status ferry_index_scores(ferry_context* ctx, const ferry_view* q, const ferry_view* weights,
                                const ferry_view* cache, const ferry_batch* batch, double scale,
                                const ferry_view* scores) {
  return enter(__func__, [&](const Arguments& a) {
    index_scores(a.context(ctx), a.view("q", q), a.view("weights", weights), a.view("cache", cache), a.batch(batch),
                 float(scale), a.view("scores", scores));
  });
}

ferry_status ferry_top_k(ferry_context* ctx, const ferry_view* scores, const ferry_view* lengths,
                         const ferry_view* positions) {
  return enter(__func__, [&](const Arguments& a) {
    top_k(a.context(ctx), a.view("scores", scores), a.view("lengths", lengths), a.view("positions", positions));
  });
}

ferry_status ferry_sample(ferry_context* ctx, const ferry_view* logits, const ferry_sampling* sampling,
                          const ferry_view* counters, const ferry_view* ids) {
  return enter(__func__, [&](const Arguments& a) {
    sample(a.context(ctx), a.view("logits", logits), sampling_of(sampling), a.view("counters", counters),
           a.view("ids", ids));
  });
}

ferry_status ferry_sum_rms_norm(ferry_context* ctx, const ferry_view* y, const ferry_view* weights,
                                const ferry_view* addend, const ferry_view* residual, const ferry_view* gain,
                                double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    sum_rms_norm(a.context(ctx), a.view("y", y), a.view("weights", weights), a.view("addend", addend),
                 a.view("residual", residual), a.view("gain", gain), float(eps), a.view("out", out));
  });
}

ferry_status ferry_add_rms_norm_twice(ferry_context* ctx, const ferry_view* x, const ferry_view* residual,
                                      const ferry_view* gain, const ferry_view* second_gain, double eps,
                                      const ferry_view* out, const ferry_view* second_out) {
  return enter(__func__, [&](const Arguments& a) {
    add_rms_norm_twice(a.context(ctx), a.view("x", x), a.view("residual", residual), a.view("gain", gain),
                       a.view("second_gain", second_gain), float(eps), a.view("out", out),
                       a.view("second_out", second_out));
  });
}

ferry_status ferry_moe(ferry_context* ctx, const ferry_view* x, const ferry_weights* router,
                       const ferry_routing* routing, const ferry_mlp_weights* stack, const ferry_view* ids,
                       const ferry_view* weights, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    moe(a.context(ctx), a.view("x", x), a.weights("router", router), a.routing(routing), a.experts("stack", stack),
        a.view("ids", ids), a.view("weights", weights), a.view("out", out));
  });
}

ferry_status ferry_mlp(ferry_context* ctx, const ferry_view* x, const ferry_mlp_weights* weights,
                       const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    mlp(a.context(ctx), a.view("x", x), mlp_of(a.experts("weights", weights)), a.view("out", out));
  });
}

ferry_status ferry_eh_proj(ferry_context* ctx, const ferry_view* joined, const ferry_weights* projection,
                           const ferry_view* gain, double eps, const ferry_view* residual, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& a) {
    eh_proj(a.context(ctx), a.view("joined", joined), a.weights("projection", projection), a.view("gain", gain),
            float(eps), a.view("residual", residual), a.view("out", out));
  });
}

ferry_status ferry_head_sample(ferry_context* ctx, const ferry_view* x, const ferry_weights* head,
                               const ferry_sampling* sampling, const ferry_view* counters, const ferry_view* logits,
                               const ferry_view* ids, const ferry_embedding* next) {
  return enter(__func__, [&](const Arguments& a) {
    head_sample(a.context(ctx), a.view("x", x), a.weights("head", head), sampling_of(sampling),
                a.view("counters", counters), a.view("logits", logits), a.view("ids", ids), embedding_of(a, next));
  });
}

ferry_status ferry_attend(ferry_context* ctx, const ferry_attention* attention, const ferry_indexer* indexer,
                          const ferry_batch* batch, const ferry_view* selection, const ferry_view* out,
                          const ferry_view* lse) {
  return enter(__func__, [&](const Arguments& a) {
    attend(a.context(ctx), attention_of(a, a.given("attention", attention)), indexer_of(a, indexer), a.batch(batch),
           a.view("selection", selection), a.view("out", out), a.view("lse", lse));
  });
}
