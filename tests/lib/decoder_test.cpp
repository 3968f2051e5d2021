#include <ferry/decoder.hpp>

#include <algorithm>
#include <cmath>

#include "lib/checkpoint/npy.hpp"
#include "support/device.hpp"
#include "support/files.hpp"

namespace ferry::test {
namespace {

using Ids = std::vector<std::int32_t>;
using Logits = std::vector<float>;

// The largest difference over the largest expected logit.
double logit_error(const Logits& actual, const Logits& expected) {
  if (actual.size() != expected.size() || actual.empty()) return HUGE_VAL;
  double difference = 0, largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    difference = std::isnan(actual[i]) ? HUGE_VAL : std::max<double>(difference, std::abs(actual[i] - expected[i]));
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return difference / largest;
}

Logits stored_logits(const fs::path& folder, Index first, Index rows) {
  const NpyReader file{folder / "logits.npy"};
  Logits logits(rows * file.columns());
  file.read_row(first, logits);
  return logits;
}

LogitsObserver collect(Logits& all) {
  return [&all](Index, Index, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
}

Logits last_logits(Decoder& decoder, const std::vector<Decoder::Input>& inputs) {
  const OnDevice logits{decoder.context(), nans(Type::f32, {std::ssize(inputs), decoder.info().vocabulary})};
  decoder.forward(inputs, logits);
  const Array rows = logits.download();
  return {rows.values.begin(), rows.values.end()};
}

// Over few positions, as a narrowed score that flips a choice of keys or experts spoils all that follow it.
double median_decode_error(Context& ctx, const fs::path& folder, Index positions, CacheOptions caches = {}) {
  const Ids prompt = read_ids(folder / "tokens.txt");
  Decoder decoder{
      ctx, folder, {.type = Type::bf16, .cache_tokens = 24, .caches = caches, .latent_norm_eps = kTheirLatentEps}};
  std::vector<double> errors(positions);
  for (Index t = 0; t < positions; ++t)
    errors[t] = logit_error(last_logits(decoder, {{0, {&prompt[t], 1}}}), stored_logits(folder, t, 1));
  std::sort(errors.begin(), errors.end());
  return errors[positions / 2];
}

Index calls_of(const Context& ctx, std::string_view op, bool tuned, bool fp8_activations = false) {
  for (const KernelUse& kernel : ctx.kernels_run())
    if (kernel.op == op && kernel.tuned == tuned && kernel.fp8_activations == fp8_activations) return kernel.calls;
  return 0;
}

}  // namespace

TEST_CASE("in f32 each checkpoint gives transformers' logits and greedy ids", "[decoder]") {
  const fs::path folder = checkpoint(
      GENERATE("glm-dsa", "glm-dsa-shared", "deepseek-v32", "deepseek-v3-fp8", "odd-glm-dsa", "odd-deepseek-v32",
               "odd-deepseek-v3-fp8", "odd-deepseek-v2", "odd-glm4-moe-lite", "odd-llama", "quantized-format-1",
               "odd-qwen2", "odd-qwen3", "odd-mistral", "qwen3-moe", "mixtral", "gpt-oss", "gpt-oss-mxfp4", "glm4-moe",
               "granitemoe", "kimi-k25", "deepseek-v4", "deepseek-v4-fp4", "gguf-q4-k-m"));
  CAPTURE(folder);
  Context ctx = context();
  Index loaded = 0, total = -1;
  Decoder decoder{ctx,
                  folder,
                  {.type = Type::f32,
                   .cache_tokens = 400,
                   .latent_norm_eps = kTheirLatentEps,
                   .progress = [&](Index done, Index all) { loaded = done, total = all; }}};
  CHECK(loaded == total);
  const std::vector<Ids> prompts{read_ids(folder / "tokens.txt")};
  Logits logits;
  const auto ids =
      generate(decoder, prompts, {.max_new = 16, .ignore_end_ids = true, .on_prompt_logits = collect(logits)});
  CHECK(logit_error(logits, stored_logits(folder, 0, std::ssize(prompts[0]))) <= 1e-4);
  CHECK(ids[0] == read_ids(folder / "greedy.txt"));
}

TEST_CASE("a window's released pages are computed again when a sequence is cut back", "[decoder][heavy]") {
  const fs::path folder = checkpoint(GENERATE("odd-mistral", "gpt-oss", "deepseek-v4-fp4"));
  const Ids prompt = read_ids(folder / "tokens.txt");
  const std::span all = std::span{prompt}.first(290);
  Context ctx = context();
  Index asked = 0, stop_at = -1;
  Decoder decoder{ctx, folder, {.type = Type::f32, .sequences = 3, .cache_tokens = 900, .should_stop = [&] {
                                  return ++asked == stop_at;
                                }}};
  const auto check_up_to = [&](Index end) {
    std::vector<Decoder::Input> inputs;
    Logits expected;
    for (Index s = 0; s < 3; ++s) {
      inputs.push_back({s, all.first(end - s).subspan(decoder.length(s))});
      std::ranges::copy(stored_logits(folder, end - s - 1, 1), std::back_inserter(expected));
    }
    CHECK(logit_error(last_logits(decoder, inputs), expected) <= 1e-4);
  };
  for (Index end = 9; end <= 290; end += 31) check_up_to(end);
  for (const Index length : {280, 200, 130, 3}) {
    for (Index s = 0; s < 3; ++s) decoder.truncate(s, length - s);
    check_up_to(length + 3), check_up_to(290);
  }

  // A call that is stopped after its first chunk has already released pages.
  if (ctx.has_tuned_kernels()) return;  // whose chunks would hold all of it
  for (Index s = 0; s < 3; ++s) decoder.truncate(s, 50);
  stop_at = asked + 1;
  CHECK_THROWS_WITH(last_logits(decoder, {{0, all.subspan(50)}, {1, all.subspan(50)}, {2, all.subspan(50)}}),
                    Says("interrupted"));
  check_up_to(60);
}

TEST_CASE("a window's cache does not grow with the sequence", "[decoder][heavy]") {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"model_type": "mistral", "vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2,
      "intermediate_size": 32, "num_attention_heads": 2, "sliding_window": 70})");
  Context ctx = context();
  const auto open = [&](Index tokens) {
    return Decoder{
        ctx, SyntheticModel{folder.path.string()}, {.type = Type::f32, .sequences = 2, .cache_tokens = tokens}};
  };
  Decoder decoder = open(100000);
  CHECK(decoder.holdings()[0].bytes - open(10000).holdings()[0].bytes < 90000);  // a cached token takes 512

  // Both go round the pool's pages several times, one in its prompt and one in steps.
  std::vector<Ids> prompts{Ids(6000), Ids(3)};
  for (Ids& prompt : prompts) std::ranges::generate(prompt, [i = 0]() mutable { return i = (5 * i + 1) % 47; });
  const Ids drawn = generate(decoder, prompts, {.max_new = 1500, .sampling = {.temperature = 1}})[1];
  Ids whole = prompts[1];
  whole.insert(whole.end(), drawn.begin(), drawn.end());
  const Logits stepped = last_logits(decoder, {{1, std::span{whole}.last(1)}});
  decoder.truncate(0, 0);
  CHECK(logit_error(last_logits(decoder, {{0, whole}}), stepped) <= 1e-4);
}

TEST_CASE("where memory is short, chunks are halved until they fit", "[decoder]") {
  Context ctx = context();
  require_tuned(ctx);
  const auto bytes_under = [&](Index limit) {
    return Decoder{ctx, checkpoint("odd-llama"), {.cache_tokens = 5000, .memory_limits = {limit}}}.holdings()[0].bytes;
  };
  const Index whole = bytes_under(0), half = bytes_under(whole - 1), quarter = bytes_under(half - 1);
  CHECK(std::abs(double(whole - half) / double(half - quarter) - 2) < 0.1);
}

TEST_CASE("sequences of unequal length share chunks and pages without meeting", "[decoder]") {
  const fs::path folder = checkpoint(GENERATE("odd-glm-dsa", "odd-deepseek-v2", "odd-llama", "gpt-oss"));
  const Ids prompt = read_ids(folder / "tokens.txt");
  const std::span all{prompt};
  Context ctx = context();
  Decoder decoder{
      ctx, folder, {.type = Type::f32, .sequences = 12, .cache_tokens = 800, .latent_norm_eps = kTheirLatentEps}};

  // Over 512 tokens in all, so a chunk ends within a sequence; then one token for some and several for others.
  const Index lengths[] = {65, 1, 64, 13, 14, 63, 66, 60, 62, 61, 59, 5};
  std::vector<Decoder::Input> first, second;
  Logits after_first, after_second;
  for (Index i = 0; i < 12; ++i) {
    const Index sequence = 11 - i, length = lengths[i], more = 1 + i % 3;
    first.push_back({sequence, all.first(length)});
    std::ranges::copy(stored_logits(folder, length - 1, 1), std::back_inserter(after_first));
    if (i == 4) continue;
    second.push_back({sequence, all.subspan(length, more)});
    std::ranges::copy(stored_logits(folder, length + more - 1, 1), std::back_inserter(after_second));
  }
  CHECK(logit_error(last_logits(decoder, first), after_first) <= 1e-4);
  CHECK(logit_error(last_logits(decoder, second), after_second) <= 1e-4);

  decoder.truncate(11, 20);
  decoder.truncate(9, 0);
  CHECK(logit_error(last_logits(decoder, {{9, all.first(71)}}), stored_logits(folder, 70, 1)) <= 1e-4);
  CHECK(logit_error(last_logits(decoder, {{11, all.subspan(20, 48)}}), stored_logits(folder, 67, 1)) <= 1e-4);
}

TEST_CASE("in bf16 most positions stay near transformers' logits, on every kernel", "[decoder]") {
  const fs::path folder = checkpoint(GENERATE("glm-dsa", "deepseek-v3-fp8", "odd-deepseek-v32", "odd-deepseek-v2"));
  CAPTURE(folder);
  Context ctx = context();
  for (const Kernels kernels : {Kernels::portable, Kernels::automatic}) {
    ctx.set_kernels(kernels);
    CHECK(median_decode_error(ctx, folder, 13) < 0.04);
  }
}

TEST_CASE("a bf16 checkpoint decodes on the tuned products, with its shared expert in the stack", "[decoder][tuned]") {
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const Index positions = sized(13, 5);
  CHECK(median_decode_error(ctx, checkpoint("glm-dsa"), positions) < 0.04);
  CHECK(calls_of(ctx, "experts", true) == 2 * positions);
  CHECK(calls_of(ctx, "mlp", true) == positions);
  CHECK(calls_of(ctx, "route", true) == 2 * positions);
  // The router's product is among these, and would decline a widened matrix.
  for (const char* op : {"linear", "route", "experts"}) CHECK(calls_of(ctx, op, false) == 0);
}

TEST_CASE("packed caches take less memory, and stay near transformers' logits", "[decoder]") {
  const fs::path folder = checkpoint("glm-dsa");
  Context ctx = context();
  const auto bytes = [&](CacheOptions caches) {
    return Decoder{ctx, folder, {.type = Type::bf16, .cache_tokens = 64, .caches = caches}}.holdings()[0].bytes;
  };
  // Three layers of one page, in allocations of whole 256 bytes.
  CHECK(bytes({}) - bytes({.latent = CacheFormat::fp8}) == 3 * 64 * (1152 - 656));
  CHECK(bytes({}) - bytes({.keys = CacheFormat::fp8}) == 3 * 64 * (256 - 132));
  CHECK(bytes({}) - bytes({.keys = CacheFormat::fp4}) == 3 * 64 * (256 - 68));
  CHECK(median_decode_error(ctx, folder, 21, {CacheFormat::fp8, CacheFormat::fp4, true}) < 0.1);
  CHECK_THROWS_WITH(bytes({.latent = CacheFormat::fp4}), Says("no FP4 format"));
}

TEST_CASE("one shared expert in the routed ones' format takes no call of its own, and is never observed", "[decoder]") {
  struct Case {
    const char* name;
    Index calls, routed, chosen;
  };
  const Case c = GENERATE(Case{"glm-dsa", 3, 16, 4},             // a dense layer and two with experts
                          Case{"odd-deepseek-v3-fp8", 2, 5, 3},  // a dense layer and one with fused FP8 experts
                          Case{"quantized-format-1", 3, 4, 2},   // likewise, but MXFP4 beside FP8
                          Case{"odd-deepseek-v2", 4, 9, 3});     // two layers, with two shared experts each
  CAPTURE(c.name);
  Context ctx = context();
  ctx.set_kernels(Kernels::portable);
  Index observed = 0;
  const auto observe = [&](Index, std::span<const std::int32_t> ids) {
    CHECK(std::ssize(ids) == 3 * c.chosen);
    CHECK(std::ranges::max(ids) < c.routed);
    ++observed;
  };
  Decoder decoder{ctx, checkpoint(c.name), {.type = Type::bf16, .cache_tokens = 3, .on_routing = observe}};
  const Ids prompt{1, 2, 3};
  last_logits(decoder, {{0, prompt}});
  CHECK(calls_of(ctx, "experts", false) + calls_of(ctx, "mlp", false) == c.calls);
  CHECK(calls_of(ctx, "route", false) == observed);
}

TEST_CASE("a sequence ends at an end id while the others go on", "[decoder]") {
  const fs::path folder = checkpoint("odd-deepseek-v2");  // its end id, 2, is the fifth of the greedy ids
  const Ids prompt = read_ids(folder / "tokens.txt"), greedy = read_ids(folder / "greedy.txt");
  REQUIRE(std::find(greedy.begin(), greedy.end(), 2) == greedy.begin() + 4);
  Ids longer = prompt;
  longer.insert(longer.end(), greedy.begin(), greedy.begin() + 5);
  Context ctx = context();
  Decoder decoder{ctx, folder, {.type = Type::f32, .sequences = 2, .cache_tokens = 200}};
  CHECK(generate(decoder, std::vector{prompt, longer}, {.max_new = 11}) ==
        std::vector{Ids(greedy.begin(), greedy.begin() + 5), Ids(greedy.begin() + 5, greedy.end())});
}

TEST_CASE("a call that fails leaves every sequence as it was", "[decoder]") {
  const fs::path folder = checkpoint("odd-glm-dsa");
  const Ids prompt = read_ids(folder / "tokens.txt"), bad{5, 101}, many(321, 1);
  const std::span all{prompt};
  Context ctx = context();
  Decoder decoder{
      ctx, folder, {.type = Type::f32, .sequences = 2, .cache_tokens = 100, .latent_norm_eps = kTheirLatentEps}};
  last_logits(decoder, {{0, all.first(30)}});

  CHECK_THROWS_WITH(last_logits(decoder, {{1, all}}), Says("would hold 101 tokens, but cache_tokens is 100"));
  CHECK_THROWS_WITH(last_logits(decoder, {{1, all.first(1)}, {0, bad}}), Says("id 101 at position 31 is outside"));
  CHECK_THROWS_WITH(last_logits(decoder, {{1, many}}), Says("context limit of 320"));
  CHECK_THROWS_WITH(last_logits(decoder, {{1, {}}}), Says("at least one token"));
  CHECK_THROWS_WITH(last_logits(decoder, {{2, all}}), Says("no sequence 2"));
  CHECK_THROWS_WITH(last_logits(decoder, {{1, all.first(1)}, {1, all.first(1)}}), Says("named twice"));
  CHECK_THROWS_WITH(ctx.workspace_for([&] { last_logits(decoder, {{1, all.first(1)}}); }), Says("workspace query"));
  CHECK_THROWS_WITH(ctx.workspace_for([&] { Decoder{ctx, folder}; }), Says("workspace query"));
  CHECK_THROWS_WITH(decoder.truncate(0, 31), Says("expected 0 to 30"));
  const std::vector<Decoder::Input> inputs{{0, all.first(40)}};
  CHECK_THROWS_WITH(decoder.forward(inputs, Buffer{ctx, Type::f32, {1, 100}}), Says("expected f32 [1, 101]"));
  CHECK_THROWS_WITH(decoder.forward(inputs, {}, [](Index, Index, auto) { throw Error{"the caller's"}; }),
                    "the caller's");

  CHECK((decoder.length(0) == 30 && decoder.length(1) == 0));
  CHECK(logit_error(last_logits(decoder, {{0, all.subspan(30)}}), stored_logits(folder, 70, 1)) <= 1e-4);
}

TEST_CASE("ten times the context takes less than ten times the memory", "[decoder]") {
  Context ctx = context();
  const auto bytes = [&](Index tokens) {
    return Decoder{ctx, checkpoint("glm-dsa"), {.type = Type::bf16, .cache_tokens = tokens}}.holdings()[0].bytes;
  };
  const Index small = bytes(2000), large = bytes(20000);
  CHECK(large > 2 * small);
  CHECK(large < 10 * small);
  CHECK(bytes(38000) - large <= 1.01 * double(large - small));  // no term grows faster than the context
}

}  // namespace ferry::test
