// The forms of a decode step, on synthetic models.
#include <algorithm>
#include <cstdlib>
#include <future>
#include <thread>

#include "support/device.hpp"
#include "tests/lib/small_model.hpp"
#include "tests/reference/replay.hpp"

namespace ferry::test {
namespace {

using Batches = std::vector<std::vector<std::int32_t>>;

StepForm fastest_form() { return is_vulkan() ? StepForm::graph : StepForm::resident; }

// Prompts go through the portable kernels, which in the emulator are not emulated.
void start(Decoder& decoder, Index sequences, Index length) {
  decoder.context().set_kernels(Kernels::portable);
  for (Index s = 0; s < sequences; ++s) {
    const Array ids = integers({length - s}, Seed{std::uint64_t(s)}, 0, 100);
    decoder.truncate(s, 0);
    decoder.forward({{{s, std::vector<std::int32_t>(ids.values.begin(), ids.values.end())}}}, {});
  }
  decoder.context().set_kernels(Kernels::automatic);
}

// The one token that `generate` must be given, and the first id, also come from the portable kernels.
Batches continued(Decoder& decoder, Index sequences, Index length, Generation generation,
                  Kernels kernels = Kernels::automatic) {
  start(decoder, sequences, length);
  Context& ctx = decoder.context();
  const auto inner = generation.on_token;
  generation.start = Start::append;
  if (generation.form <= StepForm::launches) ctx.set_kernels(Kernels::portable);
  generation.on_token = [&](Index sequence, std::int32_t id) {
    ctx.set_kernels(kernels);
    if (inner) inner(sequence, id);
  };
  return generate(decoder, Batches(sequences, {1}), generation);
}

void check_close(const reference::Recording::Errors& errors) {
  CHECK(errors.logits <= 1);
  CHECK(errors.weights <= 1);
  CHECK(errors.experts <= 1);
  CHECK(errors.keys <= 1);
}

}  // namespace

TEST_CASE("forced to the same keys and experts, all forms give the portable kernels' logits", "[step][tuned][heavy]") {
  const auto [weights, sequences, caches] =
      GENERATE(table<Type, Index, CacheOptions>({{Type::bf16, 3, {}},
                                                 {Type::e4m3, 5, {CacheFormat::fp8, CacheFormat::fp4, true}},
                                                 {Type::e2m1x2, 2, {CacheFormat::fp8, CacheFormat::fp8}}}));
  CAPTURE(weights, sequences);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{weights};
  for (const StepForm form : {StepForm::resident, StepForm::graph, StepForm::launches}) {
    if (form > fastest_form() || (form < fastest_form() && !is_real_gpu())) continue;
    CAPTURE(int(form));
    Decoder decoder{ctx,
                    small.model,
                    {.type = Type::bf16, .sequences = sequences, .cache_tokens = 70 * sequences, .caches = caches}};
    internal::keep_choices(decoder);
    start(decoder, sequences, 63);
    check_close(reference::check_step(decoder, Batches(sequences, {1}), form, Kernels::tuned));
    CHECK(decoder.report().form == form);
  }
}

TEST_CASE("resident steps select the portable kernels' keys, among ties and in long contexts", "[step][tuned][heavy]") {
  // With one head, half of the scores are 0. The later contexts have two levels, and three.
  const auto [heads, keys, sequences, length] = GENERATE(
      table<int, int, Index, Index>({{1, 100, 3, 140}, {1, 30, 3, 140}, {4, 40, 1, 8300}, {4, 2048, 2, 41000}}));
  if (length > 10000 && !is_real_gpu()) return;
  CAPTURE(heads, keys, length);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{Type::e4m3, 1, R"("intermediate_size": 128)", 2, heads, keys};
  Decoder decoder{
      ctx, small.model, {.type = Type::bf16, .sequences = sequences, .cache_tokens = (length + 9) * sequences}};
  internal::keep_choices(decoder);
  start(decoder, sequences, length);
  const auto errors = reference::check_step(decoder, Batches(sequences, {1}), fastest_form(), Kernels::tuned);
  check_close(errors);
  CHECK(errors.keys <= 0.25);
  // The replay has forced the same slots. A sequence's pages ascend.
  const Array slots = reference::download(ctx, internal::last_step(decoder).choices[0].keys);
  for (Index s = 0; s < sequences; ++s) {
    const std::vector<double> own = slots[s].values;
    CHECK((own[0] >= 0 && std::ranges::adjacent_find(own, std::greater_equal{}) == own.end()));
  }
}

TEST_CASE("with ordinary attention, resident steps give the portable kernels' logits", "[step][tuned][heavy]") {
  // More heads in a group than in an item; a bias, and a width that is no power of two; a window that has left a page.
  const auto [weights, sequences, length, settings] = GENERATE(table<Type, Index, Index, std::string>(
      {{Type::e2m1x2, 1, 300, R"("model_type": "qwen3_moe", "num_experts": 4, "num_attention_heads": 10,
          "num_key_value_heads": 1, "head_dim": 128)"},
       {Type::e4m3, 3, 64,
        R"("model_type": "qwen2", "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 48)"},
       {Type::bf16, 2, 140, R"("model_type": "mistral", "num_attention_heads": 3, "num_key_value_heads": 3,
          "head_dim": 64, "sliding_window": 50)"}}));
  CAPTURE(settings);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallHeadsModel small{weights, settings};
  Decoder decoder{
      ctx, small.model, {.type = Type::bf16, .sequences = sequences, .cache_tokens = (length + 9) * sequences}};
  internal::keep_choices(decoder);
  start(decoder, sequences, length);
  check_close(reference::check_step(decoder, Batches(sequences, {1}), fastest_form(), Kernels::tuned));
}

TEST_CASE("DeepSeek-V4's steps give the portable kernels' logits", "[step][tuned]") {
  // The step ends a group of each size. With 100 kept, the indexer has nothing to choose.
  const auto [weights, sequences, keys, caches] = GENERATE(table<Type, Index, int, CacheOptions>(
      {{Type::e2m1x2, 1, 3, {}}, {Type::iq2_xxs, 2, 100, {CacheFormat::fp8, CacheFormat::fp8, true}}}));
  CAPTURE(weights);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallPooledModel small{weights, keys};
  for (const StepForm form : {StepForm::resident, StepForm::graph}) {
    if (form > fastest_form() || (form < fastest_form() && !is_real_gpu())) continue;
    Decoder decoder{ctx,
                    small.model,
                    {.type = Type::bf16, .sequences = sequences, .cache_tokens = 140 * sequences, .caches = caches}};
    internal::keep_choices(decoder);
    start(decoder, sequences, 78);
    check_close(reference::check_step(decoder, Batches(sequences, {1}), form, Kernels::tuned));
    CHECK(decoder.report().form == form);
  }
}

TEST_CASE("on GGUF's blocks, resident steps give the portable kernels' logits, and look up their own embeddings",
          "[step][tuned][heavy]") {
  // With 16640, x is two chunks and a row two pieces.
  const auto [weights, sequences, inner] =
      GENERATE(table<Type, Index, int>({{Type::q6_k, 1, 16640}, {Type::q4_0, 2, 576}}));
  CAPTURE(weights);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallHeadsModel small{weights, R"("model_type": "llama", "num_attention_heads": 4, "num_key_value_heads": 2,
      "vocab_size": 104, "num_hidden_layers": 1, "intermediate_size": )" +
                                           std::to_string(sized(inner, 576))};
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .sequences = sequences, .cache_tokens = 20 * sequences}};
  internal::keep_choices(decoder);
  start(decoder, sequences, 9);
  check_close(reference::check_step(decoder, Batches(sequences, {1}), fastest_form(), Kernels::tuned));
  CHECK(continued(decoder, sequences, 9, {.max_new = 3, .form = fastest_form()}) ==
        continued(decoder, sequences, 9, {.max_new = 3, .form = StepForm::launches}, Kernels::portable));
}

TEST_CASE("forced likewise, a prompt's every row has the portable kernels' logits", "[step][tuned][long]") {
  const Type weights = GENERATE(Type::bf16, Type::e4m3, Type::e2m1x2);
  CAPTURE(weights);
  Context ctx = context();
  skip_if_emulated();
  require_tuned(ctx);
  const SmallModel small{weights};
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 700}};
  const Array ids = integers({700}, Seed{1}, 0, 100);
  const std::vector<std::int32_t> prompt(ids.values.begin(), ids.values.end());
  const std::array<Decoder::Input, 1> inputs{{{0, prompt}}};
  check_close(reference::Recording::of_forward(decoder, inputs).replay(decoder, inputs));
}

TEST_CASE("a replay forces the recorded choices, and notices another model or other choices", "[step][heavy]") {
  Context ctx = context();
  skip_if_emulated();
  SmallModel small{Type::bf16, 2, R"("intermediate_size": 128)"};
  const Array ids = integers({200}, Seed{1}, 0, 100);
  const std::vector<std::int32_t> prompt(ids.values.begin(), ids.values.end());
  const std::array<Decoder::Input, 1> inputs{{{0, prompt}}};
  // Keys in FP4 change what the indexer selects, and nothing else.
  const auto replayed = [&](std::uint64_t seed) {
    Decoder rounded{ctx, small.model, {.type = Type::bf16, .cache_tokens = 200, .caches = {.keys = CacheFormat::fp4}}};
    SyntheticModel other = small.model;
    other.seed = seed;
    Decoder exact{ctx, other, {.type = Type::bf16, .cache_tokens = 200}};
    return reference::Recording::of_forward(rounded, inputs).replay(exact, inputs);
  };
  const reference::Recording::Errors same = replayed(0), other = replayed(1);
  check_close(same);
  CHECK(same.keys > 0);  // so there were flips to force
  CHECK(other.logits > 1);
  CHECK(other.experts > 1);
  CHECK(other.keys > 1);
}

TEST_CASE("resident steps give the same ids and bits on any number of workgroups", "[step][tuned]") {
  skip_on_vulkan("resident step");
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{Type::e2m1x2, 1, R"("intermediate_size": 128)"};
  const Generation generation{
      .max_new = sized(40, 3), .sampling = {.temperature = 1, .top_p = 0.9f}, .form = StepForm::resident};
  std::vector<std::pair<Batches, std::vector<double>>> results;
  reference::Recording last;
  // The last are more than can be resident.
  for (const Index workgroups : {1, 5, 5 * ctx.info().compute_units}) {
    Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 100}};
    internal::keep_choices(decoder);
    internal::limit_resident(decoder, workgroups);
    const Batches ids = continued(decoder, 1, 41, generation);
    results.emplace_back(ids, reference::download(ctx, internal::last_step(decoder).logits).values);
    CHECK((results.back() == results.front()));
    last = reference::Recording::of_last_step(decoder);
  }
  // Each id was drawn from the logits that follow those before it.
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 100}};
  start(decoder, 1, 41);
  std::vector<std::int32_t> fed = results[0].first[0];
  fed.insert(fed.begin(), 1), fed.pop_back();
  ctx.set_kernels(Kernels::portable);
  decoder.forward({{{0, std::span{fed}.first(fed.size() - 1)}}}, {});
  CHECK(std::move(last).replay(decoder, {{{0, std::span{fed}.last(1)}}}).logits <= 1);
}

TEST_CASE("a resident launch ends at an end id, and a wait that runs out names its stage", "[step][tuned]") {
  skip_on_vulkan("resident step");
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{Type::e4m3, 1, R"("intermediate_size": 128)"};
  Generation generation{.max_new = 2, .form = StepForm::resident};
  Decoder first{ctx, small.model, {.type = Type::bf16, .cache_tokens = 50}};
  const Batches ids = continued(first, 1, 5, generation);
  REQUIRE(ids[0][0] != ids[0][1]);

  small.write("generation_config.json", "{\"eos_token_id\": " + std::to_string(ids[0][1]) + "}");
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 50}};
  generation.max_new = 30;
  Timeline timeline;
  generation.on_timeline = [&](const Timeline& given) { timeline = given; };
  CHECK(continued(decoder, 1, 5, generation) == ids);
  CHECK(decoder.length(0) == 7);
  // The logits are still those of that step, so no other ran.
  CHECK((reference::download(ctx, internal::last_step(decoder).logits).values ==
         reference::download(ctx, internal::last_step(first).logits).values));
  CHECK(timeline.stages.back() == "advance");
  CHECK(std::ranges::all_of(timeline.turns, [](const Timeline::Turn& turn) {
    return 0 <= turn.begin && turn.begin <= turn.ready && turn.ready <= turn.end && turn.awaited < turn.stage;
  }));
  // In AMD's emulator the first workgroup closes the roll before another has started.
  const bool may_be_alone = std::getenv("FERRY_TEST_EMULATED") != nullptr;
  CHECK(timeline.turns.size() + may_be_alone > timeline.stages.size());
  if (may_be_alone) return;  // and then has nobody to wait for

  internal::limit_resident(decoder, 0, 1);
  CHECK_THROWS_WITH(continued(decoder, 1, 5, generation), Says("gave up waiting for the input of \""));
  CHECK(decoder.length(0) == 6);
}

TEST_CASE("stop ends a generation, once", "[decoder]") {
  Context ctx = context();
  const SmallModel small{Type::bf16, 1, R"("intermediate_size": 128)"};
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 50}};
  Generation generation{.max_new = 9};
  Index given = 0;
  generation.on_token = [&](Index, std::int32_t) { ++given == 3 ? decoder.stop() : void(); };
  CHECK(continued(decoder, 1, 2, generation)[0].size() == 3);
  CHECK(decoder.length(0) == 5);
  CHECK(continued(decoder, 1, 2, generation)[0].size() == 9);
}

TEST_CASE("a request from another thread ends a resident launch", "[step][tuned][long]") {
  skip_on_vulkan("resident step");
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, Activations::wide);
  // On one workgroup, the launch of 256 steps would take many seconds.
  Decoder decoder{ctx, SyntheticModel{"glm-4.7-flash", 1, 0, Type::bf16}, {.type = Type::bf16, .cache_tokens = 300}};
  internal::limit_resident(decoder, 1);
  const std::jthread asker{[&] { std::this_thread::sleep_for(std::chrono::milliseconds{500}), decoder.stop(); }};
  CHECK(generate(decoder, Batches{{1}}, {.max_new = 257, .form = StepForm::resident})[0].size() < 257);
}

TEST_CASE("two resident launches that each want the whole GPU both finish", "[step][tuned][long]") {
  skip_on_vulkan("resident step");
  skip_if_emulated();
  require_tuned(context());
  const SmallModel small{Type::e2m1x2};
  const auto run = [&] {
    Context ctx = context();
    Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 1001}};
    return generate(decoder, Batches{{1}},
                    {.max_new = 1000, .sampling = {.temperature = 1}, .form = StepForm::resident});
  };
  const Batches alone = run();
  auto other = std::async(std::launch::async, run);
  CHECK((run() == alone));
  CHECK((other.get() == alone));
}

TEST_CASE("100,000 resident steps finish, and give the same ids twice", "[step][tuned][long][.soak]") {
  skip_on_vulkan("resident step");
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{Type::e2m1x2};
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 1001}};
  const auto run = [&] {
    Batches all;
    for (std::int32_t round = 0; round < 100; ++round) {
      all.push_back(generate(decoder, Batches{{round}},
                             {.max_new = 1001, .sampling = {.temperature = 1}, .form = StepForm::resident})[0]);
      REQUIRE(decoder.report().steps == 1000);
    }
    return all;
  };
  CHECK((run() == run()));
}

TEST_CASE("every form verifies drafts, and keeps most ids in bf16", "[step][tuned][long]") {
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, Activations::wide);
  // It has no choices to flip: every token takes both experts, and all keys.
  const SmallModel small{Type::e2m1x2, 2, R"("intermediate_size": 2176)", 2};
  std::vector<std::vector<float>> drafted;
  for (const StepForm form : {StepForm::launches, StepForm::graph, StepForm::resident}) {
    if (form > fastest_form()) continue;
    Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 100, .drafts = 3}};
    Generation generation{.max_new = 13, .form = form};
    const Batches ids = continued(decoder, 1, 9, generation);
    internal::observe_drafts(decoder, [&](Index, Index position, auto logits, std::int32_t& id) {
      if (position == 15) drafted.emplace_back(logits.begin(), logits.end());  // the first draft of the second step
      id = ids[0][position - 10];
    });
    CHECK(continued(decoder, 1, 9, generation) == ids);
    CHECK((decoder.report().accepted == 9 && decoder.report().form == form));
    const auto wide = [](const std::vector<float>& logits) {
      return std::vector<double>(logits.begin(), logits.end());
    };
    CHECK(reference::worst_row_error({Type::f32, {1, 100}, wide(drafted.back())}, wide(drafted.front())) <= 0x1p-5);
  }
}

TEST_CASE("resident steps that make their own drafts end as those that are given them", "[step][tuned]") {
  skip_on_vulkan("resident step");
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  // No choice can flip. The random numbers, which both layers share, decide most draws.
  const SmallModel latent{Type::e2m1x2, 1, R"("intermediate_size": 128)", 2};
  const SmallHeadsModel ordinary{Type::e4m3, R"("model_type": "glm4_moe", "n_routed_experts": 2, "n_group": 1,
    "first_k_dense_replace": 0, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64)"};
  const bool is_latent = GENERATE(true, false);
  if (!is_latent && !is_real_gpu()) return;
  const Index drafts = sized(3, 2), count = sized(25, 7);
  const Generation generation{.max_new = count, .sampling = {.temperature = 2, .seed = 3}, .form = StepForm::resident};
  struct End {
    Batches ids;
    GenerationReport report;
    std::vector<double> drafted;  // the logits of the next draft, which show the state of the MTP layer
  };
  const auto run = [&](bool by_launches) {
    Decoder decoder{ctx,
                    is_latent ? latent.model : ordinary.model,
                    {.type = Type::bf16, .sequences = 2, .cache_tokens = 100, .drafts = drafts}};
    if (by_launches) internal::observe_drafts(decoder, [](Index, Index, auto, std::int32_t&) {});
    End end{continued(decoder, 2, 5, generation), decoder.report()};
    CHECK((decoder.length(0) == 5 + count && decoder.length(1) == 4 + count));
    const std::array inputs{StepInput{1, end.ids[1].back(), generation.sampling},
                            StepInput{0, end.ids[0].back(), generation.sampling}};
    const std::vector<StepOutput> outputs = step(decoder, inputs, {.max_new = 1 + drafts, .form = StepForm::resident});
    internal::observe_drafts(decoder, [&](Index, Index, auto logits, std::int32_t&) {
      end.drafted.insert(end.drafted.end(), logits.begin(), logits.end());
    });
    ctx.set_kernels(Kernels::portable);
    step(decoder, std::array{StepInput{1, outputs[0].ids.back()}, StepInput{0, outputs[1].ids.back()}}, {.max_new = 2});
    return end;
  };
  const End own = run(false), given = run(true);
  CHECK((own.ids == given.ids));
  CHECK((own.report.accepted > 0 && own.report.accepted < own.report.drafts));
  CHECK((own.report.accepted == given.report.accepted && own.report.steps == given.report.steps));
  CHECK(reference::worst_row_error({Type::f32, {2, 100}, own.drafted}, given.drafted) <= 0x1p-5);
}

TEST_CASE("a resident launch with drafts ends at an end id", "[step][tuned][long]") {
  skip_on_vulkan("resident step");
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{Type::e2m1x2, 1, R"("intermediate_size": 128)", 2};
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 100, .drafts = 3}};
  const auto run = [&](std::span<const std::int32_t> end_ids) {
    start(decoder, 1, 5);
    return step(decoder, std::array{StepInput{0, 1, {.temperature = 2}, 0, end_ids}},
                {.max_new = 30, .form = StepForm::resident})[0];
  };
  const std::vector<std::int32_t> all = run({}).ids;
  REQUIRE((all.size() >= 27 && all.size() <= 30));
  // The device knows only the first seven.
  for (const std::size_t others : {0, 7}) {
    for (const std::int32_t id : std::span{all}.first(9)) {
      std::vector<std::int32_t> end_ids(others, 100);
      end_ids.push_back(id);
      const StepOutput out = run(end_ids);
      CHECK((out.finish == Finish::end_id &&
             std::ranges::equal(out.ids, std::span{all.begin(), std::ranges::find(all, id) + 1})));
      CHECK(decoder.length(0) == 5 + std::ssize(out.ids));
    }
  }
}

TEST_CASE("forced likewise, a step that verifies drafts has the portable kernels' logits", "[step][long]") {
  Context ctx = context();
  skip_if_emulated();
  const SmallModel small{Type::e2m1x2};
  for (const StepForm form : {StepForm::launches, StepForm::graph, StepForm::resident}) {
    if (form > (ctx.has_tuned_kernels() ? fastest_form() : StepForm::launches)) continue;
    CAPTURE(int(form));
    Decoder decoder{ctx, small.model, {.type = Type::bf16, .cache_tokens = 100, .drafts = 3}};
    internal::keep_choices(decoder);
    start(decoder, 1, 62);
    check_close(reference::check_step(decoder, {{1}}, form, Kernels::automatic, 3));
  }
}

TEST_CASE("a form that cannot serve says why before any prompt is spent", "[decoder]") {
  Context ctx = context();
  Decoder decoder{ctx, checkpoint("odd-glm-dsa"), {.type = Type::f32, .cache_tokens = 9}};
  if (!queues_portable(ctx) && !is_vulkan())
    CHECK_THROWS_WITH(generate(decoder, Batches{{1}}, {.form = StepForm::graph}), Says("a step cannot be a graph: "));
  CHECK_THROWS_WITH(generate(decoder, Batches{{1}}, {.on_timeline = [](const Timeline&) {}}),
                    Says("cannot be resident: "));
  CHECK(decoder.length(0) == 0);
}

}  // namespace ferry::test
