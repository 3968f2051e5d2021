// How `generate` starts, fails and is shared.
#include <ferry/ferry.h>
#include <ferry/decoder.hpp>

#include <future>
#include <set>

#include "lib/checkpoint/json.hpp"
#include "lib/model/probe.hpp"
#include "support/device.hpp"
#include "tests/lib/small_model.hpp"

namespace ferry::test {
namespace {

using Prompts = std::vector<std::vector<std::int32_t>>;

std::vector<StepForm> forms_of(const Context& ctx) {
  if (is_vulkan() || (!ctx.has_tuned_kernels() && queues_portable(ctx))) return {StepForm::launches, StepForm::graph};
  if (!ctx.has_tuned_kernels()) return {StepForm::launches};
  return {StepForm::launches, StepForm::graph, StepForm::resident};
}

}  // namespace

TEST_CASE("generate starts afresh, unless it is asked to append or to reuse a prefix", "[decoder][heavy]") {
  const fs::path folder = checkpoint("odd-llama");
  const auto prompt = read_ids(folder / "tokens.txt"), greedy = read_ids(folder / "greedy.txt");
  Context ctx = context();
  Decoder decoder{ctx, folder, {.type = Type::f32, .cache_tokens = 90}};
  Index computed = 0;
  const auto run = [&](const std::vector<std::int32_t>& tokens, Start start) {
    computed = 0;
    const LogitsObserver count = [&](Index, Index, auto) { ++computed; };
    return generate(decoder, Prompts{tokens},
                    {.max_new = 8, .ignore_end_ids = true, .on_prompt_logits = count, .start = start})[0];
  };
  const std::vector first(greedy.begin(), greedy.begin() + 8), second(greedy.begin() + 8, greedy.end());
  for (int time = 0; time < 2; ++time) CHECK(run(prompt, Generation{}.start) == first);
  CHECK(run({first.back()}, Start::append) == second);

  std::vector longer = prompt;
  longer.insert(longer.end(), first.begin(), first.end());
  CHECK((run(longer, Start::reuse_prefix) == second && computed == 1));
  longer[50] ^= 1;
  const auto changed = run(longer, Start::reuse_prefix);
  CHECK(computed == std::ssize(longer) - 50);
  CHECK(changed == run(longer, Start::fresh));

  const Index length = decoder.length(0);
  CHECK_THROWS_WITH(run({999}, Start::fresh), Says("the id 999"));
  CHECK(decoder.length(0) == length);
}

TEST_CASE("threads that share a decoder take turns", "[decoder]") {
  Context ctx = context();
  Decoder decoder{ctx, checkpoint("odd-llama"), {.cache_tokens = 20}};
  const auto run = [&](std::int32_t first) {
    Prompts all;
    for (std::int32_t id = first; id < first + 10; ++id)
      all.push_back(generate(decoder, Prompts{{id, 1}}, {.max_new = 4})[0]);
    return all;
  };
  const Prompts mine = run(3), theirs = run(40);
  auto other = std::async(std::launch::async, run, 40);
  CHECK((run(3) == mine));
  CHECK((other.get() == theirs));
}

TEST_CASE("should_stop ends the loading, or a long prompt between its chunks", "[decoder][heavy]") {
  Context ctx = context();
  bool stop = true;
  const DecoderOptions options{.cache_tokens = 9000, .should_stop = [&] { return stop; }};
  const SyntheticModel model{checkpoint("glm-dsa").string(), 1, 1};
  CHECK_THROWS_WITH((Decoder{ctx, checkpoint("glm-dsa"), options}), Says("interrupted"));
  stop = false;
  Decoder decoder{ctx, model, options};
  Index last = 0;
  const LogitsObserver ask = [&](Index, Index position, auto) { stop = true, last = position; };
  CHECK(generate(decoder, Prompts{std::vector(9000, 1)}, {.on_prompt_logits = ask})[0].empty());
  CHECK((last < 4500 && decoder.length(0) == 0));
}

TEST_CASE("logits that are not finite are an error that names the step, in every form", "[decoder][heavy]") {
  const Index drafts = GENERATE(0, 2);
  const Sampling sampling = GENERATE(Sampling{}, Sampling{.top_p = 0.9f}, Sampling{.temperature = 1});
  const SmallModel small{Type::bf16, 2, R"("intermediate_size": 128)"};
  Context ctx = context();
  for (const StepForm form : forms_of(ctx)) {
    CAPTURE(drafts, sampling.effective_temperature(), sampling.top_p, int(form));
    Decoder decoder{ctx, small.model, {.type = Type::bf16, .sequences = 2, .cache_tokens = 40, .drafts = drafts}};
    Generation generation{.max_new = 6, .sampling = sampling, .form = form};
    const Prompts prompts{{1, 2, 3}, {4, 5}}, ids = generate(decoder, prompts, generation);
    // The step after this id has no finite logit. A later one might come sooner, as a draft.
    Index at = drafts > 0 ? 0 : 3;
    const auto is_new = [&](auto id) {
      return *id > 5 && !std::ranges::count(ids[0], *id) && std::ranges::find(ids[1], *id) == id;
    };
    while (at > 0 && !is_new(ids[1].begin() + at)) --at;
    REQUIRE(is_new(ids[1].begin() + at));
    const std::int32_t spoilt = ids[1][at];
    reference::upload(ctx, nans(Type::bf16, {1}), internal::embedding_of(decoder)[spoilt].slice(0, 7, 1));

    generation.on_token = [](Index, std::int32_t id) { CHECK(id >= 0); };
    CHECK_THROWS_WITH(generate(decoder, prompts, generation),
                      Says("in step " + std::to_string(at + 2)) && Says("of sequence 1"));
    CHECK_THROWS_WITH(generate(decoder, Prompts{{spoilt}}, generation), Says("in step 1") && Says("of sequence 0"));
    generation.max_new = 1;
    CHECK(generate(decoder, prompts, generation)[0][0] == ids[0][0]);
  }
}

TEST_CASE("a repetition penalty and suppressed ids apply in every form, with drafts or none", "[decoder]") {
  const Index drafts = GENERATE(0, 2);
  const SmallModel small{Type::bf16, 2, R"("intermediate_size": 128)"};
  // Of the ids that are left, the likeliest unused one always has a positive logit.
  std::vector<int> odd;
  for (int id = 1; id < 100; id += 2) odd.push_back(id);
  small.write("generation_config.json", Json{{"repetition_penalty", 1e6}, {"suppress_tokens", odd}}.dump());
  Context ctx = context();
  for (const StepForm form : forms_of(ctx)) {
    CAPTURE(drafts, int(form));
    Decoder decoder{ctx, small.model, {.type = Type::bf16, .sequences = 2, .cache_tokens = 80, .drafts = drafts}};
    for (auto ids : generate(decoder, Prompts{{2, 4}, {4, 2}}, {.max_new = 12, .ignore_end_ids = true, .form = form})) {
      ids.insert(ids.end(), {2, 4});
      CHECK(std::set(ids.begin(), ids.end()).size() == 14);
      CHECK(std::ranges::none_of(ids, [](std::int32_t id) { return id % 2; }));
    }
  }
}

TEST_CASE("C and C++ have the same defaults", "[decoder][c]") {
  const fs::path folder = checkpoint("odd-llama");
  Context ctx = context();
  Decoder decoder{ctx, folder};
  CHECK(decoder.type() == (is_real_gpu() || is_vulkan() ? Type::bf16 : Type::f32));
  const Prompts prompts{{1, 5, 7}};
  const auto expected =
      generate(decoder, prompts, {.max_new = 8, .sampling = {.top_p = 0.9f}, .ignore_end_ids = true})[0];

  const char* device = std::getenv("FERRY_TEST_DEVICE");
  ferry_context* c = nullptr;
  ferry_decoder* opened = nullptr;
  REQUIRE(ferry_context_create(device ? device : "host", nullptr, &c) == FERRY_OK);
  REQUIRE(ferry_decoder_open(c, folder.c_str(), nullptr, &opened) == FERRY_OK);
  ferry_holding holding{};
  CHECK((ferry_decoder_holding(opened, 0, &holding) == FERRY_OK && holding.bytes == decoder.holdings()[0].bytes));
  const ferry_generation generation{.max_new = 8, .sampling = {.top_p = 0.9}, .ignore_end_ids = 1};
  for (int time = 0; time < 2; ++time) {
    std::vector<std::int32_t> ids(8);
    std::int64_t length = 3, count = 0;
    CHECK(ferry_generate(opened, 1, &length, prompts[0].data(), &generation, &count, ids.data()) == FERRY_OK);
    CHECK(ids == expected);
  }
  ferry_decoder_close(opened), ferry_context_destroy(c);
}

}  // namespace ferry::test
