/* Ferry's C interface, for C99 and later. The C++ header that each part names has its contracts.
 *
 * A function returns FERRY_OK or the kind of failure, whose text `ferry_last_error` then gives. None prints, exits or
 * lets an exception through. Indices and ids count from 0. In a struct, zero is the default of each member, so
 * designated initialisers suffice. */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define FERRY_OPTIONAL /* the argument may be null */
#define FERRY_ARRAY    /* it points to several elements */

/* Later releases may add codes for new kinds of failure. */
typedef int32_t ferry_status;
enum {
  FERRY_OK = 0,
  FERRY_FAILED = 1, /* a bad argument or file, or a fault that has no other code */
  FERRY_OUT_OF_MEMORY = 2,
  FERRY_NO_DEVICE = 3, /* the GPU is missing, or cannot run this library with these options */
  FERRY_WORKSPACE_TOO_SMALL = 4
};

const char* ferry_version(void);
/* Of the calling thread's latest failure, which a success leaves as it is. At first it is empty. */
const char* ferry_last_error(void);

/* ---- Arrays: <ferry/types.hpp> and <ferry/view.hpp> */

/* A type of 0 is the default, which in a view is FERRY_F32. */
enum {
  FERRY_BF16 = 1,
  FERRY_F16 = 2,
  FERRY_E4M3 = 3,
  FERRY_E4M3_FNUZ = 4,
  FERRY_E2M1X2 = 5,
  FERRY_E8M0 = 6,
  FERRY_I32 = 7,
  FERRY_I64 = 8,
  FERRY_F64 = 9,
  FERRY_F32 = 10,
  FERRY_BOOLEAN = 11,
  FERRY_Q4_0 = 12,
  FERRY_Q4_1 = 13,
  FERRY_Q5_0 = 14,
  FERRY_Q5_1 = 15,
  FERRY_Q8_0 = 16,
  FERRY_Q2_K = 17,
  FERRY_Q3_K = 18,
  FERRY_Q4_K = 19,
  FERRY_Q5_K = 20,
  FERRY_Q6_K = 21,
  FERRY_IQ2_XXS = 22,
  FERRY_IQ2_XS = 23,
  FERRY_IQ2_S = 24,
  FERRY_IQ3_XXS = 25,
  FERRY_IQ3_S = 26,
  FERRY_IQ4_NL = 27,
  FERRY_IQ4_XS = 28,
  FERRY_MXFP4_GGUF = 29
};

/* An array that someone else owns, slowest dimension first. A rank of 0 is no array. */
typedef struct ferry_view {
  void* data;
  int32_t type, rank;
  int64_t extents[8];
  int64_t strides[8]; /* in elements; unless `strided` is set, they are ignored and the array has no gaps */
  int64_t strided;
} ferry_view;

#ifndef __cplusplus
/* Points to a view without gaps, which lasts to the end of the block: FERRY_VIEW(x, FERRY_F32, rows, columns). */
#define FERRY_VIEW(address, element_type, ...)                               \
  (&(ferry_view){.data = (void*)(address),                                   \
                 .type = (element_type),                                     \
                 .rank = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                 .extents = {__VA_ARGS__}})
#endif

/* ---- Contexts: <ferry/context.hpp> */

typedef struct ferry_context ferry_context;

enum { FERRY_KERNELS_AUTO = 0, FERRY_KERNELS_PORTABLE = 1, FERRY_KERNELS_TUNED = 2 };
/* The default is wide. */
enum { FERRY_ACTIVATIONS_WIDE = 1, FERRY_ACTIVATIONS_FP8 = 2, FERRY_ACTIVATIONS_AUTO = 3, FERRY_ACTIVATIONS_INT8 = 4 };

typedef struct ferry_context_options {
  int32_t kernels, activations;
  int32_t threads, spin_wait, vendor_blas;
  int32_t by_local_rank, local_rank; /* whether "gpu" and "auto" follow this rank on the node */
  int32_t reserved[9];               /* zeros */
} ferry_context_options;

/* The texts last as long as the context. */
typedef struct ferry_device_info {
  const char *name, *architecture, *pci_address;
  int32_t is_gpu, number, compute_units, wave_width, has_tuned_kernels;
  int32_t reserved[7];
} ferry_device_info;

typedef struct ferry_kernel_use {
  const char* op;
  int64_t calls;
  int32_t tuned, fp8_activations, vendor, int8_activations;
  int32_t reserved[4];
} ferry_kernel_use;

/* `device` is "host", "gpu", "gpu:N", "vulkan", "vulkan:N" or "auto". Only "auto" may give the host in place of a GPU.
 * On failure *ctx is null. */
ferry_status ferry_context_create(const char* device, FERRY_OPTIONAL const ferry_context_options* options,
                                  ferry_context** ctx);
/* Frees its allocations too, once no decoder uses it. Null is allowed. */
void ferry_context_destroy(ferry_context* ctx);

ferry_status ferry_context_info(const ferry_context* ctx, ferry_device_info* info);
ferry_status ferry_runtime_number(const ferry_context* ctx, int32_t* number);
ferry_status ferry_free_memory(const ferry_context* ctx, int64_t* bytes);
ferry_status ferry_set_kernels(ferry_context* ctx, int32_t kernels);
ferry_status ferry_set_activations(ferry_context* ctx, int32_t activations);
ferry_status ferry_last_kernel(const ferry_context* ctx, ferry_kernel_use* use);
/* Fills up to `room` entries, and gives in *count how many there are. */
ferry_status ferry_kernels_run(const ferry_context* ctx, int64_t room, FERRY_ARRAY ferry_kernel_use* uses,
                               int64_t* count);

/* A hipStream_t or cudaStream_t, of which null is the default one. */
ferry_status ferry_set_stream(ferry_context* ctx, void* stream);
/* Results are then complete on return again, as in a new context. */
ferry_status ferry_unset_stream(ferry_context* ctx);
/* While it is not 0, operators return without waiting. */
ferry_status ferry_set_queued(ferry_context* ctx, int32_t queued);
ferry_status ferry_synchronize(ferry_context* ctx);

/* For callers who have no allocator of their own. No bytes give null, which may be freed. */
ferry_status ferry_allocate(ferry_context* ctx, int64_t bytes, void** address);
ferry_status ferry_free(ferry_context* ctx, void* address);
ferry_status ferry_upload(ferry_context* ctx, const ferry_view* host, const ferry_view* device);
ferry_status ferry_download(ferry_context* ctx, const ferry_view* device, const ferry_view* host);
ferry_status ferry_mapped(ferry_context* ctx, const ferry_view* host, ferry_view* device);

/* Between these two, operators check their arguments and do not run, and decoders refuse to. *bytes is the workspace
 * that those operators need. */
ferry_status ferry_begin_workspace_query(ferry_context* ctx);
ferry_status ferry_end_workspace_query(ferry_context* ctx, int64_t* bytes);
ferry_status ferry_workspace_size(const ferry_context* ctx, int64_t* bytes);
ferry_status ferry_reserve_workspace(ferry_context* ctx, int64_t bytes);
ferry_status ferry_use_workspace(ferry_context* ctx, void* address, int64_t bytes);

/* ---- <ferry/gemm.hpp> */

enum { FERRY_ROW_MAJOR = 101, FERRY_COLUMN_MAJOR = 102, FERRY_NO_TRANSPOSE = 111, FERRY_TRANSPOSE = 112 }; /* CBLAS's */

ferry_status ferry_gemm(ferry_context* ctx, double alpha, const ferry_view* a, const ferry_view* b, double beta,
                        const ferry_view* c);
ferry_status ferry_dense(ferry_context* ctx, const ferry_view* x, const ferry_view* weights,
                         FERRY_OPTIONAL const ferry_view* bias, int32_t activation,
                         FERRY_OPTIONAL const ferry_view* addend, const ferry_view* out);
ferry_status ferry_sgemm(ferry_context* ctx, int32_t layout, int32_t transpose_a, int32_t transpose_b, int64_t m,
                         int64_t n, int64_t k, float alpha, FERRY_ARRAY const float* a, int64_t lda,
                         FERRY_ARRAY const float* b, int64_t ldb, float beta, FERRY_ARRAY float* c, int64_t ldc);
ferry_status ferry_dgemm(ferry_context* ctx, int32_t layout, int32_t transpose_a, int32_t transpose_b, int64_t m,
                         int64_t n, int64_t k, double alpha, FERRY_ARRAY const double* a, int64_t lda,
                         FERRY_ARRAY const double* b, int64_t ldb, double beta, FERRY_ARRAY double* c, int64_t ldc);
ferry_status ferry_gemm_strided_batched(ferry_context* ctx, int32_t type, int32_t layout, int32_t transpose_a,
                                        int32_t transpose_b, int64_t m, int64_t n, int64_t k, double alpha,
                                        FERRY_ARRAY const void* a, int64_t lda, int64_t stride_a,
                                        FERRY_ARRAY const void* b, int64_t ldb, int64_t stride_b, double beta,
                                        FERRY_ARRAY void* c, int64_t ldc, int64_t stride_c, int64_t batch);

/* ---- <ferry/formats.hpp> */

typedef struct ferry_weights {
  ferry_view values, scales;
  int64_t block_rows, block_columns; /* both 0 for the format's usual block */
} ferry_weights;

enum {
  FERRY_SCALE_USUAL = 0,
  FERRY_SCALE_ROUND_UP = 1,
  FERRY_SCALE_FLOOR = 2,
  FERRY_SCALE_EVEN = 3,
  FERRY_SCALE_LEAST_ERROR = 4
};

ferry_status ferry_convert(ferry_context* ctx, const ferry_view* x, const ferry_view* out);
ferry_status ferry_quantize(ferry_context* ctx, const ferry_view* x, const ferry_weights* out, int32_t rule,
                            FERRY_OPTIONAL const ferry_view* importance);
ferry_status ferry_dequantize(ferry_context* ctx, const ferry_weights* matrix, const ferry_view* out);

/* ---- <ferry/linear.hpp> */

ferry_status ferry_linear(ferry_context* ctx, const ferry_view* x, const ferry_weights* weights, const ferry_view* out);
ferry_status ferry_batched_linear(ferry_context* ctx, const ferry_view* x, const ferry_weights* weights,
                                  const ferry_view* out);
ferry_status ferry_grouped_linear(ferry_context* ctx, const ferry_view* x, const ferry_view* groups,
                                  const ferry_weights* weights, const ferry_view* out);

/* ---- <ferry/norm.hpp> */

ferry_status ferry_rms_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* gain, double eps,
                            const ferry_view* out);
ferry_status ferry_add_rms_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* residual,
                                const ferry_view* gain, double eps, const ferry_view* out);
ferry_status ferry_layer_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* gain, const ferry_view* bias,
                              double eps, const ferry_view* out);
ferry_status ferry_group_norm(ferry_context* ctx, const ferry_view* x, int64_t groups,
                              FERRY_OPTIONAL const ferry_view* gain, FERRY_OPTIONAL const ferry_view* bias, double eps,
                              const ferry_view* out);
ferry_status ferry_instance_norm(ferry_context* ctx, const ferry_view* x, FERRY_OPTIONAL const ferry_view* gain,
                                 FERRY_OPTIONAL const ferry_view* bias, double eps, const ferry_view* out);
ferry_status ferry_batch_norm(ferry_context* ctx, const ferry_view* x, const ferry_view* mean,
                              const ferry_view* variance, FERRY_OPTIONAL const ferry_view* gain,
                              FERRY_OPTIONAL const ferry_view* bias, double eps, const ferry_view* out);

/* ---- <ferry/reduce.hpp> */

enum {
  FERRY_SUM = 0,
  FERRY_SUM_OF_SQUARES = 1,
  FERRY_MAX = 2,
  FERRY_MIN = 3,
  FERRY_MAX_ABS = 4,
  FERRY_MEAN = 5,
  FERRY_PRODUCT = 6
};

ferry_status ferry_reduce(ferry_context* ctx, int32_t reduction, const ferry_view* x, const ferry_view* out);
ferry_status ferry_reduce_over(ferry_context* ctx, int32_t reduction, const ferry_view* x, const ferry_view* out);
ferry_status ferry_softmax(ferry_context* ctx, const ferry_view* x, const ferry_view* out);

/* ---- <ferry/elementwise.hpp> */

enum { FERRY_IDENTITY = 0, FERRY_RELU = 1, FERRY_GELU = 2, FERRY_GELU_TANH = 3, FERRY_TANH = 4, FERRY_SILU = 5 };

ferry_status ferry_bias_activate(ferry_context* ctx, const ferry_view* x, FERRY_OPTIONAL const ferry_view* bias,
                                 int32_t activation, const ferry_view* out);
ferry_status ferry_swiglu(ferry_context* ctx, const ferry_view* gate, const ferry_view* up, const ferry_view* out);
ferry_status ferry_embed(ferry_context* ctx, const ferry_view* table, const ferry_view* ids, const ferry_view* out);

/* ---- <ferry/arithmetic.hpp> */

/* The activations above are unary functions too. */
enum {
  FERRY_SIGMOID = 6,
  FERRY_SOFTPLUS = 7,
  FERRY_ELU = 8,
  FERRY_HARD_SWISH = 9,
  FERRY_NEGATE = 10,
  FERRY_ABS = 11,
  FERRY_SIGN = 12,
  FERRY_FLOOR = 13,
  FERRY_CEIL = 14,
  FERRY_ROUND = 15,
  FERRY_SQRT = 16,
  FERRY_EXP = 17,
  FERRY_EXPM1 = 18,
  FERRY_LOG = 19,
  FERRY_LOG1P = 20,
  FERRY_SIN = 21,
  FERRY_COS = 22,
  FERRY_TAN = 23,
  FERRY_ATAN = 24,
  FERRY_ERF = 25,
  FERRY_IS_NAN = 26,
  FERRY_LOGICAL_NOT = 27
};
enum {
  FERRY_ADD = 0,
  FERRY_SUBTRACT = 1,
  FERRY_MULTIPLY = 2,
  FERRY_DIVIDE = 3,
  FERRY_POWER = 4,
  FERRY_MAXIMUM = 5,
  FERRY_MINIMUM = 6,
  FERRY_MODULO = 7,
  FERRY_REMAINDER = 8,
  FERRY_PRELU = 9,
  FERRY_EQUAL = 10,
  FERRY_NOT_EQUAL = 11,
  FERRY_LESS = 12,
  FERRY_LESS_EQUAL = 13,
  FERRY_GREATER = 14,
  FERRY_GREATER_EQUAL = 15,
  FERRY_LOGICAL_AND = 16,
  FERRY_LOGICAL_OR = 17
};

ferry_status ferry_unary(ferry_context* ctx, int32_t operation, const ferry_view* x, const ferry_view* out);
ferry_status ferry_binary(ferry_context* ctx, int32_t operation, const ferry_view* a, const ferry_view* b,
                          const ferry_view* out);
ferry_status ferry_where(ferry_context* ctx, const ferry_view* condition, const ferry_view* a, const ferry_view* b,
                         const ferry_view* out);
ferry_status ferry_copy(ferry_context* ctx, const ferry_view* x, const ferry_view* out);

/* ---- <ferry/gather.hpp> */

ferry_status ferry_gather(ferry_context* ctx, const ferry_view* x, int64_t axis, const ferry_view* indices,
                          const ferry_view* out);
ferry_status ferry_scatter_add(ferry_context* ctx, const ferry_view* x, int64_t axis, const ferry_view* indices,
                               const ferry_view* out);

/* ---- <ferry/convolution.hpp> */

enum { FERRY_PAD_ZEROS = 0, FERRY_PAD_REFLECT = 1, FERRY_PAD_CIRCULAR = 2, FERRY_PAD_REPLICATE = 3 };
enum { FERRY_POOL_MAX = 0, FERRY_POOL_MEAN = 1, FERRY_POOL_MEAN_WITH_PADDING = 2 };
enum {
  FERRY_NEAREST = 0,
  FERRY_LINEAR_CELLS = 1,
  FERRY_LINEAR_CORNERS = 2,
  FERRY_CUBIC_CELLS = 3,
  FERRY_CUBIC_CORNERS = 4
};

typedef struct ferry_window {
  int64_t size[3], stride[3], padding[3], dilation[3], extra[3];
  int64_t groups, mode;
} ferry_window;

ferry_status ferry_convolve(ferry_context* ctx, const ferry_view* x, const ferry_view* filters,
                            FERRY_OPTIONAL const ferry_view* bias, FERRY_OPTIONAL const ferry_window* window,
                            int32_t activation, const ferry_view* out);
ferry_status ferry_convolve_transposed(ferry_context* ctx, const ferry_view* x, const ferry_view* filters,
                                       FERRY_OPTIONAL const ferry_view* bias, FERRY_OPTIONAL const ferry_window* window,
                                       int32_t activation, const ferry_view* out);
ferry_status ferry_pool(ferry_context* ctx, int32_t pooling, const ferry_view* x, const ferry_window* window,
                        const ferry_view* out);
ferry_status ferry_resize(ferry_context* ctx, int32_t interpolation, const ferry_view* x, const ferry_view* out);

/* ---- <ferry/rope.hpp> */

enum { FERRY_INTERLEAVED = 0, FERRY_HALF_SPLIT = 1 };

typedef struct ferry_yarn {
  double factor;
  int64_t original_length;
  double beta_fast, beta_slow; /* 0 stands for 32, and for 1 */
  int64_t no_truncation;
} ferry_yarn;

typedef struct ferry_rotation {
  ferry_view frequencies;
  int32_t pairing;
  float magnitude; /* 0 stands for 1 */
} ferry_rotation;

/* Writes width / 2 numbers to host memory. */
ferry_status ferry_rope_frequencies(int64_t width, double theta, FERRY_OPTIONAL const ferry_yarn* yarn,
                                    FERRY_ARRAY float* frequencies);
ferry_status ferry_rope(ferry_context* ctx, const ferry_view* x, const ferry_view* positions,
                        const ferry_rotation* rotation, const ferry_view* out);

/* ---- <ferry/moe.hpp> */

enum { FERRY_SCORE_SIGMOID = 0, FERRY_SCORE_SOFTMAX = 1, FERRY_SCORE_SQRT_SOFTPLUS = 2 };

typedef struct ferry_routing {
  ferry_view bias;
  int64_t groups, kept_groups; /* 0 stands for 1 */
  int64_t shared;
  int32_t scoring, unnormalized;
  double scale;         /* 0 stands for 1 */
  int64_t reserved[16]; /* zeros */
} ferry_routing;

/* The matrices of one MLP, or the stacks of a layer's experts. */
typedef struct ferry_mlp_weights {
  ferry_weights gate, up, down;
  int64_t reserved[40]; /* zeros */
} ferry_mlp_weights;

ferry_status ferry_route(ferry_context* ctx, const ferry_view* logits, FERRY_OPTIONAL const ferry_routing* routing,
                         const ferry_view* ids, const ferry_view* weights);
ferry_status ferry_experts(ferry_context* ctx, const ferry_view* x, const ferry_view* ids,
                           const ferry_mlp_weights* stack, const ferry_view* out);
ferry_status ferry_weighted_sum(ferry_context* ctx, const ferry_view* y, const ferry_view* weights,
                                FERRY_OPTIONAL const ferry_view* addend, const ferry_view* out);

/* ---- <ferry/cache.hpp> */

typedef struct ferry_batch {
  ferry_view page_table, lengths, starts;
} ferry_batch;

ferry_status ferry_write_cache(ferry_context* ctx, const ferry_view* rows, const ferry_view* slots,
                               const ferry_view* cache);
ferry_status ferry_find_slots(ferry_context* ctx, const ferry_view* positions, const ferry_batch* batch,
                              const ferry_view* cache, const ferry_view* slots);

/* ---- <ferry/attention.hpp> */

enum { FERRY_NO_MASK = 0, FERRY_CAUSAL = 1 };

ferry_status ferry_multi_head_attention(ferry_context* ctx, const ferry_view* q, const ferry_view* k,
                                        const ferry_view* v, double scale, int32_t mask, const ferry_view* out);
ferry_status ferry_mla_dense(ferry_context* ctx, const ferry_view* q, const ferry_view* cache, const ferry_batch* batch,
                             double scale, const ferry_view* out, FERRY_OPTIONAL const ferry_view* lse);
ferry_status ferry_mla_sparse(ferry_context* ctx, const ferry_view* q, const ferry_view* cache, const ferry_view* slots,
                              double scale, const ferry_view* out, FERRY_OPTIONAL const ferry_view* lse);
ferry_status ferry_merge_attention(ferry_context* ctx, const ferry_view* parts, const ferry_view* part_lse,
                                   const ferry_view* out, FERRY_OPTIONAL const ferry_view* lse);

/* ---- <ferry/indexer.hpp> */

ferry_status ferry_index_scores(ferry_context* ctx, const ferry_view* q, const ferry_view* weights,
                                const ferry_view* cache, const ferry_batch* batch, double scale,
                                const ferry_view* scores);
ferry_status ferry_top_k(ferry_context* ctx, const ferry_view* scores, FERRY_OPTIONAL const ferry_view* lengths,
                         const ferry_view* positions);

/* ---- <ferry/sampling.hpp> */

typedef struct ferry_sampling {
  double temperature; /* 0 stands for none: greedy, or 1 with a filter */
  int64_t top_k;
  double top_p; /* 0 stands for 1 */
  double min_p;
  uint64_t seed;
} ferry_sampling;

ferry_status ferry_sample(ferry_context* ctx, const ferry_view* logits, FERRY_OPTIONAL const ferry_sampling* sampling,
                          FERRY_OPTIONAL const ferry_view* counters, const ferry_view* ids);

/* ---- <ferry/fused.hpp>. In these structs an eps of 0 stands for 1e-6, and a scale of 0 for 1. */

typedef struct ferry_embedding {
  ferry_view table, out, gain, normed;
  double eps;
} ferry_embedding;

typedef struct ferry_attention {
  ferry_view q, q_rotary, keys, gain, cache;
  ferry_rotation rotation;
  double eps, scale;
  int64_t reserved[24]; /* zeros */
} ferry_attention;

typedef struct ferry_indexer {
  ferry_view q, weights, keys, gain, bias, cache;
  int32_t pairing, hadamard;
  double eps, scale;
} ferry_indexer;

ferry_status ferry_sum_rms_norm(ferry_context* ctx, const ferry_view* y, const ferry_view* weights,
                                FERRY_OPTIONAL const ferry_view* addend, const ferry_view* residual,
                                const ferry_view* gain, double eps, const ferry_view* out);
ferry_status ferry_add_rms_norm_twice(ferry_context* ctx, const ferry_view* x, const ferry_view* residual,
                                      const ferry_view* gain, const ferry_view* second_gain, double eps,
                                      const ferry_view* out, const ferry_view* second_out);
ferry_status ferry_moe(ferry_context* ctx, const ferry_view* x, const ferry_weights* router,
                       FERRY_OPTIONAL const ferry_routing* routing, const ferry_mlp_weights* stack,
                       const ferry_view* ids, const ferry_view* weights, const ferry_view* out);
ferry_status ferry_mlp(ferry_context* ctx, const ferry_view* x, const ferry_mlp_weights* weights,
                       const ferry_view* out);
ferry_status ferry_eh_proj(ferry_context* ctx, const ferry_view* joined, const ferry_weights* projection,
                           const ferry_view* gain, double eps, const ferry_view* residual, const ferry_view* out);
ferry_status ferry_head_sample(ferry_context* ctx, const ferry_view* x, const ferry_weights* head,
                               FERRY_OPTIONAL const ferry_sampling* sampling, FERRY_OPTIONAL const ferry_view* counters,
                               const ferry_view* logits, const ferry_view* ids,
                               FERRY_OPTIONAL const ferry_embedding* next);
ferry_status ferry_attend(ferry_context* ctx, const ferry_attention* attention,
                          FERRY_OPTIONAL const ferry_indexer* indexer, const ferry_batch* batch,
                          FERRY_OPTIONAL const ferry_view* selection, const ferry_view* out,
                          FERRY_OPTIONAL const ferry_view* lse);

/* ---- <ferry/pooled.hpp> */

typedef struct ferry_compressor {
  ferry_view projected, position_bias, gain, recent, cache;
} ferry_compressor;

typedef struct ferry_pooled_indexer {
  ferry_compressor keys;
  ferry_view q, weights;
  int64_t kept, hadamard;
  double scale; /* 0 stands for 1 */
} ferry_pooled_indexer;

typedef struct ferry_pooled_heads {
  ferry_view q, keys, gain, sinks, cache, window_table;
  ferry_rotation rotation;
  double eps, scale; /* 0 stands for 1e-6, and for 1 */
  int64_t window;
  ferry_compressor pooled;
  ferry_pooled_indexer indexer;
  int64_t reserved[24]; /* zeros */
} ferry_pooled_heads;

ferry_status ferry_attend_pooled(ferry_context* ctx, const ferry_pooled_heads* attention, const ferry_batch* batch,
                                 FERRY_OPTIONAL const ferry_view* out);

/* ---- <ferry/streams.hpp> */

typedef struct ferry_hyper_connection {
  ferry_view projection, base, scale;
  double norm_eps, eps; /* 0 stands for 1e-6 */
  int64_t rounds;       /* 0 stands for 20 */
} ferry_hyper_connection;

ferry_status ferry_join_streams(ferry_context* ctx, const ferry_view* streams, const ferry_hyper_connection* connection,
                                FERRY_OPTIONAL const ferry_view* mix, const ferry_view* out);
ferry_status ferry_add_to_streams(ferry_context* ctx, const ferry_view* y, const ferry_view* mix,
                                  const ferry_view* streams);

/* ---- <ferry/network.hpp> */

typedef struct ferry_network ferry_network;

/* The name lasts as long as the network. A rank or an extent of -1 is free. */
typedef struct ferry_port {
  const char* name;
  int32_t type, rank;
  int64_t extents[8];
} ferry_port;

typedef struct ferry_network_info {
  int64_t inputs, outputs;
  int64_t steps, scratch_bytes, live_bytes; /* of the latest run */
  int64_t reserved[3];
} ferry_network_info;

/* On failure *network is null. A context may be destroyed before its networks. */
ferry_status ferry_network_open(ferry_context* ctx, const char* file, ferry_network** network);
/* Null is allowed. */
void ferry_network_close(ferry_network* network);

ferry_status ferry_network_describe(const ferry_network* network, ferry_network_info* info);
ferry_status ferry_network_input(const ferry_network* network, int64_t number, ferry_port* port);
ferry_status ferry_network_output(const ferry_network* network, int64_t number, ferry_port* port);
/* Gives the outputs, with the extents that they have for these inputs. */
ferry_status ferry_network_shapes(ferry_network* network, int64_t input_count, FERRY_ARRAY const ferry_view* inputs,
                                  int64_t output_count, FERRY_ARRAY ferry_port* outputs);
ferry_status ferry_network_run(ferry_network* network, int64_t input_count, FERRY_ARRAY const ferry_view* inputs,
                               int64_t output_count, FERRY_ARRAY const ferry_view* outputs);

/* For column-major arrays: PyTorch's x[n, c, h, w] is x(n, c, h, w) with the batch first, and x(w, h, c, n) with it
 * last. Errors and results have extents in that order. In Fortran these two take the names of those above, and no
 * counts: ferry_network_run(network, order, inputs, outputs). */
enum { FERRY_BATCH_FIRST = 1, FERRY_BATCH_LAST = 2 };
ferry_status ferry_network_shapes_fortran(ferry_network* network, int32_t order, int64_t input_count,
                                          FERRY_ARRAY const ferry_view* inputs, int64_t output_count,
                                          FERRY_ARRAY ferry_port* outputs);
ferry_status ferry_network_run_fortran(ferry_network* network, int32_t order, int64_t input_count,
                                       FERRY_ARRAY const ferry_view* inputs, int64_t output_count,
                                       FERRY_ARRAY const ferry_view* outputs);

/* ---- <ferry/group.hpp> */

typedef struct ferry_group ferry_group;

/* Ranks that have a way of their own to reach one another; <ferry/ferry_mpi.h> has MPI's. Sums go by NCCL or RCCL where
 * those serve, and otherwise by all_gather, through host memory. */
typedef struct ferry_ranks {
  int32_t rank, size;
  /* Collective. Puts each rank's `bytes` in `all`, in the order of the ranks, and gives 0; or else it has failed. */
  int32_t (*all_gather)(void* user, const void* own, int64_t bytes, void* all);
  void* user;
  int64_t reserved[4]; /* zeros */
} ferry_ranks;

/* On failure *group is null. */
ferry_status ferry_group_of_ranks(const ferry_ranks* ranks, ferry_group** group);
/* After its decoders. Null is allowed. */
void ferry_group_destroy(ferry_group* group);
/* Collective. Fails on all ranks if `status` is a failure on any, with the lowest such rank's `ferry_last_error`. Call
 * it after a step that is not collective, such as making the context. */
ferry_status ferry_group_agree(ferry_group* group, ferry_status status);

/* ---- <ferry/decoder.hpp> */

typedef struct ferry_decoder ferry_decoder;

enum { FERRY_CACHE_WIDE = 0, FERRY_CACHE_FP8 = 1, FERRY_CACHE_FP4 = 2 };
enum { FERRY_STEP_AUTO = 0, FERRY_STEP_LAUNCHES = 1, FERRY_STEP_GRAPH = 2, FERRY_STEP_RESIDENT = 3 };
enum { FERRY_START_FRESH = 0, FERRY_START_APPEND = 1, FERRY_START_REUSE_PREFIX = 2 };
enum { FERRY_FINISH_NONE = 0, FERRY_FINISH_END_ID = 1, FERRY_FINISH_CONTEXT_LIMIT = 2, FERRY_FINISH_NOT_FINITE = 3 };

typedef struct ferry_decoder_options {
  int32_t type; /* 0 stands for FERRY_BF16 on a GPU, and for FERRY_F32 on the host */
  int32_t latent_cache, key_cache, hadamard;
  int64_t sequences, cache_tokens; /* 0 stands for 1, and for 4096 */
  int64_t drafts;
  double latent_norm_eps; /* 0 stands for the model's own */
  int64_t more_context_count;
  ferry_context* const* more_contexts;
  const int64_t* memory_limits; /* 1 + more_context_count of them, or null */
  ferry_group* group;
  int32_t (*should_stop)(void* user);
  void* user;
  int64_t reserved[6]; /* zeros */
} ferry_decoder_options;

typedef struct ferry_synthetic_model {
  const char* widths;
  int64_t layers, dense_layers, vocabulary;
  uint64_t seed;
  int64_t weights; /* FERRY_BF16, FERRY_E4M3, FERRY_E2M1X2 or a type of GGUF; 0 stands for the first */
} ferry_synthetic_model;

/* The pointers last as long as the decoder, or else until the thread next calls ferry_read_model_info. */
typedef struct ferry_model_info {
  const char* model_type;
  int64_t layers, vocabulary, context_limit, end_id_count;
  const int32_t* end_ids;
  int64_t reserved[4];
} ferry_model_info;

typedef struct ferry_holding {
  int64_t layers, experts, expert_bytes, bytes;
} ferry_holding;

typedef struct ferry_generation {
  int64_t max_new; /* has no default, since it gives the size of new_ids */
  ferry_sampling sampling;
  int32_t ignore_end_ids, form;
  void (*on_token)(void* user, int64_t sequence, int32_t id);
  void* user;
  int64_t start;
  int64_t reserved[3]; /* zeros */
} ferry_generation;

typedef struct ferry_generation_report {
  int64_t form, steps, drafts, accepted;
  const char* fallback; /* lasts until the thread next asks for a report */
} ferry_generation_report;

typedef struct ferry_step_input {
  int64_t sequence;
  int32_t token, stream;
  ferry_sampling sampling;
  int64_t end_id_count, mask_words;
  const int32_t* end_ids;
  const void* mask;    /* words of 32 bits */
  int64_t reserved[4]; /* zeros */
} ferry_step_input;

typedef struct ferry_step_options {
  int64_t max_new; /* 0 stands for 1 */
  int64_t likeliest, form;
  int64_t reserved[5]; /* zeros */
} ferry_step_options;

typedef struct ferry_likely {
  int32_t id; /* -1 past the size of the vocabulary */
  float log_probability;
} ferry_likely;

ferry_status ferry_read_model_info(const char* folder, ferry_model_info* info);

typedef struct ferry_gguf_metadata {
  const char* json; /* lasts until the thread next asks for metadata */
  int64_t bytes;    /* without the zero that ends it */
} ferry_gguf_metadata;

ferry_status ferry_read_gguf_metadata(const char* model, ferry_gguf_metadata* metadata);

/* On failure *decoder is null. Contexts may be destroyed before their decoders. */
ferry_status ferry_decoder_open(ferry_context* ctx, const char* folder,
                                FERRY_OPTIONAL const ferry_decoder_options* options, ferry_decoder** decoder);
ferry_status ferry_decoder_open_synthetic(ferry_context* ctx, const ferry_synthetic_model* model,
                                          FERRY_OPTIONAL const ferry_decoder_options* options, ferry_decoder** decoder);
/* Null is allowed. */
void ferry_decoder_close(ferry_decoder* decoder);

ferry_status ferry_decoder_info(const ferry_decoder* decoder, ferry_model_info* info);
/* Of its device with this index, the first being 0. */
ferry_status ferry_decoder_holding(const ferry_decoder* decoder, int64_t device, ferry_holding* holding);
ferry_status ferry_decoder_length(const ferry_decoder* decoder, int64_t sequence, int64_t* length);
ferry_status ferry_decoder_truncate(ferry_decoder* decoder, int64_t sequence, int64_t length);
ferry_status ferry_decoder_fork(ferry_decoder* decoder, int64_t from, int64_t to);
ferry_status ferry_decoder_stop(ferry_decoder* decoder);
ferry_status ferry_decoder_report(const ferry_decoder* decoder, ferry_generation_report* report);

/* Appends lengths[i] tokens to sequences[i], for each i below `count`. `tokens` has them one input after another. */
ferry_status ferry_decoder_forward(ferry_decoder* decoder, int64_t count, FERRY_ARRAY const int64_t* sequences,
                                   FERRY_ARRAY const int64_t* lengths, FERRY_ARRAY const int32_t* tokens,
                                   FERRY_OPTIONAL const ferry_view* logits);
/* Prompts are given likewise, for the sequences from 0 on. Sequence s gets new_lengths[s] ids, from
 * new_ids[s * max_new] on; after a failure, those that it had got by then. */
ferry_status ferry_generate(ferry_decoder* decoder, int64_t count, FERRY_ARRAY const int64_t* lengths,
                            FERRY_ARRAY const int32_t* tokens, const ferry_generation* generation,
                            FERRY_ARRAY int64_t* new_lengths, FERRY_ARRAY int32_t* new_ids);
/* Input i gets finishes[i] and new_lengths[i] ids, from new_ids[i * max_new] on. log_probabilities is laid out as
 * new_ids is, and `likeliest` has options->likeliest entries in the place of each id. */
ferry_status ferry_step(ferry_decoder* decoder, int64_t count, FERRY_ARRAY const ferry_step_input* inputs,
                        FERRY_OPTIONAL const ferry_step_options* options, FERRY_ARRAY int64_t* new_lengths,
                        FERRY_ARRAY int32_t* new_ids, FERRY_ARRAY int32_t* finishes,
                        FERRY_OPTIONAL FERRY_ARRAY float* log_probabilities,
                        FERRY_OPTIONAL FERRY_ARRAY ferry_likely* likeliest);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
