// How `generate` starts, fails and is shared.
#include <ferry/ferry.h>
#include <ferry/decoder.hpp>

#include <future>
#include <set>

#include "lib/checkpoint/safetensors.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "tests/lib/with_mtp.hpp"

namespace ferry::test {
namespace {

using Prompts = std::vector<std::vector<std::int32_t>>;

// The step after `id` then has no finite logit.
void spoil_embedding(const fs::path& folder, std::int32_t id) {
  const Tensor table = TensorIndex{folder}.at("model.embed_tokens.weight");
  const std::string content = read_file(table.file);
  fs::remove(table.file);  // it may be a link
  std::ofstream{table.file, std::ios::binary}
      << std::string{content}.replace(table.offset + id * (table.bytes / table.shape[0]), 4, "\xFF\xFF\xFF\xFF");
}

std::vector<StepForm> forms_of(const Context& ctx) {
  if (!ctx.has_tuned_kernels()) return {StepForm::launches};
  return {StepForm::launches, StepForm::graph, StepForm::resident};
}

}  // namespace

TEST_CASE("generate starts afresh, unless it is asked to append or to reuse a prefix", "[decoder]") {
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

TEST_CASE("should_stop ends the loading, or a long prompt between its chunks", "[decoder]") {
  Context ctx = context();
  bool stop = true;
  const DecoderOptions options{.cache_tokens = 2000, .should_stop = [&] { return stop; }};
  const SyntheticModel model{checkpoint("glm-dsa").string(), 1, 1};
  CHECK_THROWS_WITH((Decoder{ctx, checkpoint("glm-dsa"), options}), Says("interrupted"));
  stop = false;
  Decoder decoder{ctx, model, options};
  Index last = 0;
  const LogitsObserver ask = [&](Index, Index position, auto) { stop = true, last = position; };
  CHECK(generate(decoder, Prompts{std::vector(2000, 1)}, {.on_prompt_logits = ask})[0].empty());
  CHECK((last < 1000 && decoder.length(0) == 0));
}

TEST_CASE("logits that are not finite are an error that names the step, in every form", "[decoder]") {
  const Index drafts = GENERATE(0, 2);
  const Sampling sampling = GENERATE(Sampling{}, Sampling{.top_p = 0.9f}, Sampling{.temperature = 1});
  Context ctx = context();
  for (const StepForm form : forms_of(ctx)) {
    CAPTURE(drafts, sampling.effective_temperature(), sampling.top_p, int(form));
    const WithMtp folder{false};
    const DecoderOptions options{.type = Type::bf16, .sequences = 2, .cache_tokens = 40};
    Generation generation{.max_new = 6, .sampling = sampling, .ignore_end_ids = true, .form = form};
    const Prompts prompts{{1, 2, 3}, {4, 5}};
    Decoder sound{ctx, folder.path, options};
    const Prompts ids = generate(sound, prompts, generation);
    const std::int32_t spoilt = ids[1][drafts > 0 ? 0 : 2];
    REQUIRE((spoilt > 5 && std::ranges::count(ids[0], spoilt) == 0 &&
             std::ranges::find(ids[1], spoilt) - ids[1].begin() == (drafts > 0 ? 0 : 2)));
    spoil_embedding(folder.path, spoilt);

    DecoderOptions drafting = options;
    drafting.drafts = drafts;
    Decoder decoder{ctx, folder.path, drafting};
    generation.on_token = [](Index, std::int32_t id) { CHECK(id >= 0); };
    CHECK_THROWS_WITH(generate(decoder, prompts, generation),
                      Says(drafts > 0 ? "in step 2" : "in step 4") && Says("of sequence 1"));
    CHECK_THROWS_WITH(generate(decoder, Prompts{{spoilt}}, generation), Says("in step 1") && Says("of sequence 0"));
    generation.max_new = 1;
    CHECK(generate(decoder, prompts, generation)[0][0] == ids[0][0]);
  }
}

TEST_CASE("a repetition penalty and suppressed ids apply in every form, with drafts or none", "[decoder]") {
  const Index drafts = GENERATE(0, 2);
  const WithMtp folder{false};
  // Of the ids that are left, the likeliest unused one always has a positive logit.
  std::vector<int> odd;
  for (int id = 1; id < 256; id += 2) odd.push_back(id);
  folder.write("generation_config.json", Json{{"repetition_penalty", 1e6}, {"suppress_tokens", odd}}.dump());
  Context ctx = context();
  for (const StepForm form : forms_of(ctx)) {
    CAPTURE(drafts, int(form));
    Decoder decoder{ctx, folder.path, {.type = Type::bf16, .sequences = 2, .cache_tokens = 80, .drafts = drafts}};
    for (auto ids : generate(decoder, Prompts{{2, 4}, {4, 2}}, {.max_new = 24, .ignore_end_ids = true, .form = form})) {
      ids.insert(ids.end(), {2, 4});
      CHECK(std::set(ids.begin(), ids.end()).size() == 26);
      CHECK(std::ranges::none_of(ids, [](std::int32_t id) { return id % 2; }));
    }
  }
}

TEST_CASE("C and C++ have the same defaults", "[decoder][c]") {
  const fs::path folder = checkpoint("odd-llama");
  Context ctx = context();
  Decoder decoder{ctx, folder};
  CHECK(decoder.type() == (ctx.device().is_gpu() ? Type::bf16 : Type::f32));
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
