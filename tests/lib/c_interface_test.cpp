// Under the sanitizers, these also show that no failure leaks. Results are checked by tests/python, through C.
#include <ferry/ferry.h>

#include "support/device.hpp"
#include "support/files.hpp"

namespace ferry::test {
namespace {

struct CContext {
  CContext() {
    const char* device = std::getenv("FERRY_TEST_DEVICE");
    REQUIRE(ferry_context_create(device ? device : "host", nullptr, &ctx) == FERRY_OK);
  }
  CContext(const CContext&) = delete;
  CContext& operator=(const CContext&) = delete;
  ~CContext() { ferry_context_destroy(ctx); }
  ferry_context* ctx = nullptr;
};

// Each argument after the first is null or 0.
template <class First, class... Rest>
void check_refuses_nulls(std::type_identity_t<First> first, ferry_status (*function)(First, Rest...)) {
  CHECK(function(nullptr, Rest{}...) == FERRY_FAILED);
  CHECK_THAT(ferry_last_error(), Says("is null") || Says("expected"));
  CHECK(function(first, Rest{}...) == FERRY_FAILED);
}

}  // namespace

TEST_CASE("every C operator refuses null pointers", "[context][c]") {
  const CContext c;
  const auto check = [&](auto... functions) { (check_refuses_nulls(c.ctx, functions), ...); };
  check(ferry_context_info, ferry_runtime_number, ferry_free_memory, ferry_last_kernel, ferry_kernels_run,
        ferry_allocate, ferry_upload, ferry_download, ferry_mapped, ferry_end_workspace_query, ferry_workspace_size,
        ferry_gemm, ferry_sgemm, ferry_dgemm, ferry_gemm_strided_batched, ferry_convert, ferry_quantize,
        ferry_dequantize, ferry_linear, ferry_batched_linear, ferry_grouped_linear, ferry_rms_norm, ferry_add_rms_norm,
        ferry_layer_norm, ferry_reduce, ferry_softmax, ferry_bias_activate, ferry_swiglu, ferry_embed, ferry_rope,
        ferry_route, ferry_experts, ferry_weighted_sum, ferry_write_cache, ferry_find_slots, ferry_multi_head_attention,
        ferry_mla_dense, ferry_mla_sparse, ferry_merge_attention, ferry_index_scores, ferry_top_k, ferry_sample,
        ferry_sum_rms_norm, ferry_add_rms_norm_twice, ferry_moe, ferry_mlp, ferry_eh_proj, ferry_head_sample,
        ferry_attend, ferry_decoder_open, ferry_decoder_open_synthetic);
  CHECK(ferry_rope_frequencies(4, 10, nullptr, nullptr) == FERRY_FAILED);
  CHECK(ferry_context_create("host", nullptr, nullptr) == FERRY_FAILED);
  ferry_context_destroy(nullptr), ferry_decoder_close(nullptr);
}

TEST_CASE("C gets a status and a text for each kind of failure", "[context][c]") {
  const auto fails = [](ferry_status status, ferry_status expected, const char* text) {
    CHECK(status == expected);
    CHECK_THAT(ferry_last_error(), Says(text));
  };
  const CContext c;
  ferry_context* other = c.ctx;
  fails(ferry_context_create("gpu:63", nullptr, &other), FERRY_NO_DEVICE, "GPU 63 is not available");
  CHECK(other == nullptr);
  fails(ferry_context_create("tpu", nullptr, &other), FERRY_FAILED, "none of auto, host, gpu:N and vulkan:N");
  const ferry_routing later_routing{.reserved = {0, 1}};
  const ferry_mlp_weights later_weights{.reserved = {1}};
  const ferry_attention later_attention{.reserved = {1}};
  const ferry_batch no_batch{};
  fails(ferry_route(c.ctx, nullptr, &later_routing, nullptr, nullptr), FERRY_FAILED, "reserved");
  fails(ferry_mlp(c.ctx, nullptr, &later_weights, nullptr), FERRY_FAILED, "reserved");
  fails(ferry_attend(c.ctx, &later_attention, nullptr, &no_batch, nullptr, nullptr, nullptr), FERRY_FAILED, "reserved");
  const ferry_context_options later{.reserved = {1}};
  fails(ferry_context_create("host", &later, &other), FERRY_FAILED, "reserved");

  void* memory = nullptr;
  std::int64_t bytes = 0;
  fails(ferry_allocate(c.ctx, Index{1} << 50, &memory), FERRY_OUT_OF_MEMORY, "1125899906842624 bytes");
  fails(ferry_reserve_workspace(c.ctx, Index{1} << 50), FERRY_OUT_OF_MEMORY, "out of memory");
  CHECK((ferry_workspace_size(c.ctx, &bytes) == FERRY_OK && bytes == 32 << 20));
  fails(ferry_free(c.ctx, &bytes), FERRY_FAILED, "no allocation of this context");

  REQUIRE(ferry_allocate(c.ctx, 1 << 16, &memory) == FERRY_OK);  // which the context frees
  const ferry_view x{memory, FERRY_F32, 2, {1, 8192}}, sum{static_cast<float*>(memory) + 8192, FERRY_F32, 1, {1}};
  const ferry_view deep{memory, FERRY_F32, 9}, unknown{memory, 77, 1}, negative{memory, FERRY_F32, 1, {-1}};
  fails(ferry_reduce(c.ctx, FERRY_SUM, &deep, &sum), FERRY_FAILED, "ferry_reduce: x has rank 9");
  fails(ferry_reduce(c.ctx, FERRY_SUM, &x, &unknown), FERRY_FAILED, "out has the unknown type 77");
  fails(ferry_reduce(c.ctx, FERRY_SUM, &x, &negative), FERRY_FAILED, "must not be negative");
  fails(ferry_reduce(c.ctx, FERRY_SUM, &x, &x), FERRY_FAILED, "out has shape [1, 8192]; expected [1]");
  fails(ferry_reduce(c.ctx, 9, &x, &sum), FERRY_FAILED, "reduction is 9; expected 0 to 6");

  if (is_vulkan()) return;  // whose reduction needs no workspace
  REQUIRE(ferry_use_workspace(c.ctx, nullptr, 0) == FERRY_OK);
  fails(ferry_reduce(c.ctx, FERRY_SUM, &x, &sum), FERRY_WORKSPACE_TOO_SMALL, "needs a workspace of 16 bytes");
  REQUIRE(ferry_begin_workspace_query(c.ctx) == FERRY_OK);
  CHECK(ferry_reduce(c.ctx, FERRY_SUM, &x, &sum) == FERRY_OK);
  ferry_decoder* decoder = nullptr;
  fails(ferry_decoder_open(c.ctx, checkpoint("odd-llama").c_str(), nullptr, &decoder), FERRY_FAILED, "workspace query");
  CHECK((ferry_end_workspace_query(c.ctx, &bytes) == FERRY_OK && bytes == 16));
}

TEST_CASE("a C decoder generates, names its failures, and outlives its context's handle", "[decoder][c]") {
  const fs::path folder = checkpoint("odd-llama");
  ferry_decoder* decoder = nullptr;
  {
    const CContext c;
    const std::int64_t limit = 999;
    const ferry_decoder_options tight{.memory_limits = &limit};
    CHECK(ferry_decoder_open(c.ctx, folder.c_str(), &tight, &decoder) == FERRY_OUT_OF_MEMORY);
    CHECK(ferry_decoder_open(c.ctx, "nowhere", nullptr, &decoder) == FERRY_FAILED);
    const std::string widths = folder;
    const ferry_synthetic_model made{.widths = widths.c_str(), .layers = 5};
    ferry_holding holding{};
    REQUIRE(ferry_decoder_open_synthetic(c.ctx, &made, nullptr, &decoder) == FERRY_OK);
    CHECK((ferry_decoder_holding(decoder, 0, &holding) == FERRY_OK && holding.layers == 5));
    ferry_decoder_close(decoder);
    REQUIRE(ferry_decoder_open(c.ctx, folder.c_str(), nullptr, &decoder) == FERRY_OK);
  }
  const auto check = [&](auto... functions) { (check_refuses_nulls(decoder, functions), ...); };
  check(ferry_decoder_info, ferry_decoder_holding, ferry_decoder_length, ferry_decoder_report, ferry_generate);
  CHECK(ferry_step(decoder, 1, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr) == FERRY_FAILED);

  const std::vector<std::int32_t> prompt = read_ids(folder / "tokens.txt");
  std::vector<std::int32_t> ids(16);
  std::int64_t length = std::ssize(prompt), count = 0;
  const ferry_generation generation{.max_new = 16, .ignore_end_ids = 1};
  CHECK(ferry_generate(decoder, 1, &length, nullptr, &generation, &count, ids.data()) == FERRY_FAILED);
  CHECK(ferry_generate(decoder, 1, &length, prompt.data(), &generation, &count, ids.data()) == FERRY_OK);
  CHECK((count == 16 && ids == read_ids(folder / "greedy.txt")));
  ferry_generation_report report{};
  CHECK((ferry_decoder_report(decoder, &report) == FERRY_OK && report.steps == 15));
  ferry_decoder_close(decoder);
}

}  // namespace ferry::test
