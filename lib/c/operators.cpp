// Written by scripts/generate_bindings.py: do not edit.
// clang-format off
#include <ferry/arithmetic.hpp>
#include <ferry/attention.hpp>
#include <ferry/cache.hpp>
#include <ferry/convolution.hpp>
#include <ferry/elementwise.hpp>
#include <ferry/formats.hpp>
#include <ferry/fused.hpp>
#include <ferry/gather.hpp>
#include <ferry/gemm.hpp>
#include <ferry/indexer.hpp>
#include <ferry/linear.hpp>
#include <ferry/moe.hpp>
#include <ferry/norm.hpp>
#include <ferry/pooled.hpp>
#include <ferry/reduce.hpp>
#include <ferry/rope.hpp>
#include <ferry/sampling.hpp>
#include <ferry/streams.hpp>

#include "lib/c/arguments.hpp"

using namespace ferry;
using namespace ferry::c;

ferry_status ferry_unary(ferry_context* ctx, int32_t operation, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    unary(in.context(ctx), in.choice("operation", operation, Unary::logical_not), in.view("x", x), in.view("out", out));
  });
}

ferry_status ferry_binary(ferry_context* ctx, int32_t operation, const ferry_view* a, const ferry_view* b,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    binary(in.context(ctx), in.choice("operation", operation, Binary::logical_or), in.view("a", a), in.view("b", b),
        in.view("out", out));
  });
}

ferry_status ferry_where(ferry_context* ctx, const ferry_view* condition, const ferry_view* a, const ferry_view* b,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    where(in.context(ctx), in.view("condition", condition), in.view("a", a), in.view("b", b), in.view("out", out));
  });
}

ferry_status ferry_copy(ferry_context* ctx, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    copy(in.context(ctx), in.view("x", x), in.view("out", out));
  });
}

ferry_status ferry_multi_head_attention(ferry_context* ctx, const ferry_view* q, const ferry_view* k,
    const ferry_view* v, double scale, int32_t mask, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    multi_head_attention(in.context(ctx), in.view("q", q), in.view("k", k), in.view("v", v), scale, in.choice("mask",
        mask, Mask::causal), in.view("out", out));
  });
}

ferry_status ferry_mla_dense(ferry_context* ctx, const ferry_view* q, const ferry_view* cache, const ferry_batch* batch,
    double scale, const ferry_view* out, const ferry_view* lse) {
  return enter(__func__, [&](const Arguments& in) {
    mla_dense(in.context(ctx), in.view("q", q), in.view("cache", cache), in.batch("batch", batch), float(scale),
        in.view("out", out), in.view("lse", lse));
  });
}

ferry_status ferry_mla_sparse(ferry_context* ctx, const ferry_view* q, const ferry_view* cache, const ferry_view* slots,
    double scale, const ferry_view* out, const ferry_view* lse) {
  return enter(__func__, [&](const Arguments& in) {
    mla_sparse(in.context(ctx), in.view("q", q), in.view("cache", cache), in.view("slots", slots), float(scale),
        in.view("out", out), in.view("lse", lse));
  });
}

ferry_status ferry_merge_attention(ferry_context* ctx, const ferry_view* parts, const ferry_view* part_lse,
    const ferry_view* out, const ferry_view* lse) {
  return enter(__func__, [&](const Arguments& in) {
    merge_attention(in.context(ctx), in.view("parts", parts), in.view("part_lse", part_lse), in.view("out", out),
        in.view("lse", lse));
  });
}

ferry_status ferry_write_cache(ferry_context* ctx, const ferry_view* rows, const ferry_view* slots,
    const ferry_view* cache) {
  return enter(__func__, [&](const Arguments& in) {
    write_cache(in.context(ctx), in.view("rows", rows), in.view("slots", slots), in.view("cache", cache));
  });
}

ferry_status ferry_find_slots(ferry_context* ctx, const ferry_view* positions, const ferry_batch* batch,
    const ferry_view* cache, const ferry_view* slots) {
  return enter(__func__, [&](const Arguments& in) {
    find_slots(in.context(ctx), in.view("positions", positions), in.batch("batch", batch), in.view("cache", cache),
        in.view("slots", slots));
  });
}

ferry_status ferry_convolve(ferry_context* ctx, const ferry_view* x, const ferry_view* filters, const ferry_view* bias,
    const ferry_window* window, int32_t activation, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    convolve(in.context(ctx), in.view("x", x), in.view("filters", filters), in.view("bias", bias), in.window("window",
        window), in.choice("activation", activation, Activation::silu), in.view("out", out));
  });
}

ferry_status ferry_convolve_transposed(ferry_context* ctx, const ferry_view* x, const ferry_view* filters,
    const ferry_view* bias, const ferry_window* window, int32_t activation, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    convolve_transposed(in.context(ctx), in.view("x", x), in.view("filters", filters), in.view("bias", bias),
        in.window("window", window), in.choice("activation", activation, Activation::silu), in.view("out", out));
  });
}

ferry_status ferry_pool(ferry_context* ctx, int32_t pooling, const ferry_view* x, const ferry_window* window,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    pool(in.context(ctx), in.choice("pooling", pooling, Pooling::mean_with_padding), in.view("x", x),
        in.window("window", window), in.view("out", out));
  });
}

ferry_status ferry_resize(ferry_context* ctx, int32_t interpolation, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    resize(in.context(ctx), in.choice("interpolation", interpolation, Interpolation::cubic_corners), in.view("x", x),
        in.view("out", out));
  });
}

ferry_status ferry_swiglu(ferry_context* ctx, const ferry_view* gate, const ferry_view* up, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    swiglu(in.context(ctx), in.view("gate", gate), in.view("up", up), in.view("out", out));
  });
}

ferry_status ferry_bias_activate(ferry_context* ctx, const ferry_view* x, const ferry_view* bias, int32_t activation,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    bias_activate(in.context(ctx), in.view("x", x), in.view("bias", bias), in.choice("activation", activation,
        Activation::silu), in.view("out", out));
  });
}

ferry_status ferry_embed(ferry_context* ctx, const ferry_view* table, const ferry_view* ids, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    embed(in.context(ctx), in.view("table", table), in.view("ids", ids), in.view("out", out));
  });
}

ferry_status ferry_convert(ferry_context* ctx, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    convert(in.context(ctx), in.view("x", x), in.view("out", out));
  });
}

ferry_status ferry_dequantize(ferry_context* ctx, const ferry_weights* matrix, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    dequantize(in.context(ctx), in.weights("matrix", matrix), in.view("out", out));
  });
}

ferry_status ferry_sum_rms_norm(ferry_context* ctx, const ferry_view* y, const ferry_view* weights,
    const ferry_view* addend, const ferry_view* residual, const ferry_view* gain, double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    sum_rms_norm(in.context(ctx), in.view("y", y), in.view("weights", weights), in.view("addend", addend),
        in.view("residual", residual), in.view("gain", gain), float(eps), in.view("out", out));
  });
}

ferry_status ferry_add_rms_norm_twice(ferry_context* ctx, const ferry_view* x, const ferry_view* residual,
    const ferry_view* gain, const ferry_view* second_gain, double eps, const ferry_view* out,
    const ferry_view* second_out) {
  return enter(__func__, [&](const Arguments& in) {
    add_rms_norm_twice(in.context(ctx), in.view("x", x), in.view("residual", residual), in.view("gain", gain),
        in.view("second_gain", second_gain), float(eps), in.view("out", out), in.view("second_out", second_out));
  });
}

ferry_status ferry_moe(ferry_context* ctx, const ferry_view* x, const ferry_weights* router,
    const ferry_routing* routing, const ferry_mlp_weights* stack, const ferry_view* ids, const ferry_view* weights,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    moe(in.context(ctx), in.view("x", x), in.weights("router", router), in.routing("routing", routing),
        in.experts("stack", stack), in.view("ids", ids), in.view("weights", weights), in.view("out", out));
  });
}

ferry_status ferry_mlp(ferry_context* ctx, const ferry_view* x, const ferry_mlp_weights* weights,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    mlp(in.context(ctx), in.view("x", x), in.mlp("weights", weights), in.view("out", out));
  });
}

ferry_status ferry_eh_proj(ferry_context* ctx, const ferry_view* joined, const ferry_weights* projection,
    const ferry_view* gain, double eps, const ferry_view* residual, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    eh_proj(in.context(ctx), in.view("joined", joined), in.weights("projection", projection), in.view("gain", gain),
        float(eps), in.view("residual", residual), in.view("out", out));
  });
}

ferry_status ferry_head_sample(ferry_context* ctx, const ferry_view* x, const ferry_weights* head,
    const ferry_sampling* sampling, const ferry_view* counters, const ferry_view* logits, const ferry_view* ids,
    const ferry_embedding* next) {
  return enter(__func__, [&](const Arguments& in) {
    head_sample(in.context(ctx), in.view("x", x), in.weights("head", head), in.sampling("sampling", sampling),
        in.view("counters", counters), in.view("logits", logits), in.view("ids", ids), in.embedding("next", next));
  });
}

ferry_status ferry_attend(ferry_context* ctx, const ferry_attention* attention, const ferry_indexer* indexer,
    const ferry_batch* batch, const ferry_view* selection, const ferry_view* out, const ferry_view* lse) {
  return enter(__func__, [&](const Arguments& in) {
    attend(in.context(ctx), in.attention("attention", attention), in.indexer("indexer", indexer), in.batch("batch",
        batch), in.view("selection", selection), in.view("out", out), in.view("lse", lse));
  });
}

ferry_status ferry_gather(ferry_context* ctx, const ferry_view* x, int64_t axis, const ferry_view* indices,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    gather(in.context(ctx), in.view("x", x), axis, in.view("indices", indices), in.view("out", out));
  });
}

ferry_status ferry_scatter_add(ferry_context* ctx, const ferry_view* x, int64_t axis, const ferry_view* indices,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    scatter_add(in.context(ctx), in.view("x", x), axis, in.view("indices", indices), in.view("out", out));
  });
}

ferry_status ferry_gemm(ferry_context* ctx, double alpha, const ferry_view* a, const ferry_view* b, double beta,
    const ferry_view* c) {
  return enter(__func__, [&](const Arguments& in) {
    gemm(in.context(ctx), alpha, in.view("a", a), in.view("b", b), beta, in.view("c", c));
  });
}

ferry_status ferry_dense(ferry_context* ctx, const ferry_view* x, const ferry_view* weights, const ferry_view* bias,
    int32_t activation, const ferry_view* addend, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    dense(in.context(ctx), in.view("x", x), in.view("weights", weights), in.view("bias", bias), in.choice("activation",
        activation, Activation::silu), in.view("addend", addend), in.view("out", out));
  });
}

ferry_status ferry_index_scores(ferry_context* ctx, const ferry_view* q, const ferry_view* weights,
    const ferry_view* cache, const ferry_batch* batch, double scale, const ferry_view* scores) {
  return enter(__func__, [&](const Arguments& in) {
    index_scores(in.context(ctx), in.view("q", q), in.view("weights", weights), in.view("cache", cache),
        in.batch("batch", batch), float(scale), in.view("scores", scores));
  });
}

ferry_status ferry_top_k(ferry_context* ctx, const ferry_view* scores, const ferry_view* lengths,
    const ferry_view* positions) {
  return enter(__func__, [&](const Arguments& in) {
    top_k(in.context(ctx), in.view("scores", scores), in.view("lengths", lengths), in.view("positions", positions));
  });
}

ferry_status ferry_linear(ferry_context* ctx, const ferry_view* x, const ferry_weights* weights,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    linear(in.context(ctx), in.view("x", x), in.weights("weights", weights), in.view("out", out));
  });
}

ferry_status ferry_batched_linear(ferry_context* ctx, const ferry_view* x, const ferry_weights* weights,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    batched_linear(in.context(ctx), in.view("x", x), in.weights("weights", weights), in.view("out", out));
  });
}

ferry_status ferry_grouped_linear(ferry_context* ctx, const ferry_view* x, const ferry_view* groups,
    const ferry_weights* weights, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    grouped_linear(in.context(ctx), in.view("x", x), in.view("groups", groups), in.weights("weights", weights),
        in.view("out", out));
  });
}

ferry_status ferry_route(ferry_context* ctx, const ferry_view* logits, const ferry_routing* routing,
    const ferry_view* ids, const ferry_view* weights) {
  return enter(__func__, [&](const Arguments& in) {
    route(in.context(ctx), in.view("logits", logits), in.routing("routing", routing), in.view("ids", ids),
        in.view("weights", weights));
  });
}

ferry_status ferry_experts(ferry_context* ctx, const ferry_view* x, const ferry_view* ids,
    const ferry_mlp_weights* stack, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    experts(in.context(ctx), in.view("x", x), in.view("ids", ids), in.experts("stack", stack), in.view("out", out));
  });
}

ferry_status ferry_weighted_sum(ferry_context* ctx, const ferry_view* y, const ferry_view* weights,
    const ferry_view* addend, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    weighted_sum(in.context(ctx), in.view("y", y), in.view("weights", weights), in.view("addend", addend),
        in.view("out", out));
  });
}

ferry_status ferry_rms_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* gain, double eps,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    rms_norm(in.context(ctx), in.view("x", x), in.view("gain", gain), eps, in.view("out", out));
  });
}

ferry_status ferry_add_rms_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* residual,
    const ferry_view* gain, double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    add_rms_norm(in.context(ctx), in.view("x", x), in.view("residual", residual), in.view("gain", gain), eps,
        in.view("out", out));
  });
}

ferry_status ferry_layer_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* gain, const ferry_view* bias,
    double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    layer_norm(in.context(ctx), in.view("x", x), in.view("gain", gain), in.view("bias", bias), eps, in.view("out",
        out));
  });
}

ferry_status ferry_group_norm(ferry_context* ctx, const ferry_view* x, int64_t groups, const ferry_view* gain,
    const ferry_view* bias, double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    group_norm(in.context(ctx), in.view("x", x), groups, in.view("gain", gain), in.view("bias", bias), eps,
        in.view("out", out));
  });
}

ferry_status ferry_instance_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* gain,
    const ferry_view* bias, double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    instance_norm(in.context(ctx), in.view("x", x), in.view("gain", gain), in.view("bias", bias), eps, in.view("out",
        out));
  });
}

ferry_status ferry_batch_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* mean,
    const ferry_view* variance, const ferry_view* gain, const ferry_view* bias, double eps, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    batch_norm(in.context(ctx), in.view("x", x), in.view("mean", mean), in.view("variance", variance), in.view("gain",
        gain), in.view("bias", bias), eps, in.view("out", out));
  });
}

ferry_status ferry_attend_pooled(ferry_context* ctx, const ferry_pooled_heads* attention, const ferry_batch* batch,
    const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    attend_pooled(in.context(ctx), in.pooled_heads("attention", attention), in.batch("batch", batch), in.view("out",
        out));
  });
}

ferry_status ferry_reduce(ferry_context* ctx, int32_t reduction, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    reduce(in.context(ctx), in.choice("reduction", reduction, Reduction::product), in.view("x", x), in.view("out",
        out));
  });
}

ferry_status ferry_reduce_over(ferry_context* ctx, int32_t reduction, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    reduce_over(in.context(ctx), in.choice("reduction", reduction, Reduction::product), in.view("x", x), in.view("out",
        out));
  });
}

ferry_status ferry_softmax(ferry_context* ctx, const ferry_view* x, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    softmax(in.context(ctx), in.view("x", x), in.view("out", out));
  });
}

ferry_status ferry_rope(ferry_context* ctx, const ferry_view* x, const ferry_view* positions,
    const ferry_rotation* rotation, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    rope(in.context(ctx), in.view("x", x), in.view("positions", positions), in.rope("rotation", rotation),
        in.view("out", out));
  });
}

ferry_status ferry_sample(ferry_context* ctx, const ferry_view* logits, const ferry_sampling* sampling,
    const ferry_view* counters, const ferry_view* ids) {
  return enter(__func__, [&](const Arguments& in) {
    sample(in.context(ctx), in.view("logits", logits), in.sampling("sampling", sampling), in.view("counters", counters),
        in.view("ids", ids));
  });
}

ferry_status ferry_join_streams(ferry_context* ctx, const ferry_view* streams, const ferry_hyper_connection* connection,
    const ferry_view* mix, const ferry_view* out) {
  return enter(__func__, [&](const Arguments& in) {
    join_streams(in.context(ctx), in.view("streams", streams), in.hyper_connection("connection", connection),
        in.view("mix", mix), in.view("out", out));
  });
}

ferry_status ferry_add_to_streams(ferry_context* ctx, const ferry_view* y, const ferry_view* mix,
    const ferry_view* streams) {
  return enter(__func__, [&](const Arguments& in) {
    add_to_streams(in.context(ctx), in.view("y", y), in.view("mix", mix), in.view("streams", streams));
  });
}
