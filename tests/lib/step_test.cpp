// The forms of a decode step, on synthetic models.
#include <algorithm>
#include <future>
#include <thread>

#include "lib/model/probe.hpp"
#include "support/device.hpp"
#include "support/files.hpp"

namespace ferry::test {
namespace {

using Batches = std::vector<std::vector<std::int32_t>>;

// Real latents. With several tokens, the dense MLP's down is more than one chunk of x, and it ends within a slot.
struct SmallModel : TemporaryFolder {
  explicit SmallModel(Type weights, Index layers = 2, const std::string& more = R"("intermediate_size": 2176)")
      : model{path.string(), layers, layers / 2, weights} {
    write("config.json", R"({"model_type": "glm_moe_dsa", "vocab_size": 100, "hidden_size": 256,
      "num_hidden_layers": 2, "first_k_dense_replace": 1, "indexer_types": ["full", "shared"], "num_attention_heads": 3,
      "q_lora_rank": 128, "kv_lora_rank": 512, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128,
      "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256, "n_group": 1, "index_n_heads": 4,
      "index_head_dim": 128, "index_topk": 40, )" +
                             more + "}");
  }
  SyntheticModel model;
};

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
  if (generation.form <= StepForm::launches) ctx.set_kernels(Kernels::portable);
  generation.on_token = [&](Index sequence, std::int32_t id) {
    ctx.set_kernels(kernels);
    if (inner) inner(sequence, id);
  };
  return generate(decoder, Batches(sequences, {1}), generation);
}

// A step's results, with its choices as sets. Slots are those of pages in the order in which a new decoder deals them.
struct StepResult {
  StepResult(Decoder& decoder, Index tokens) {
    const internal::LastStep last = internal::last_step(decoder);
    const auto sorted = [&](const ConstView& view) {
      std::vector<double> values = reference::download(decoder.context(), view).values;
      std::erase(values, 4);  // a shared expert, which the resident step does not list
      std::ranges::sort(values);
      return values;
    };
    const Index each = decoder.report().form == StepForm::resident ? 2 : listed;
    for (Index t = 0; t < tokens; ++t) {
      logits.push_back(reference::download(decoder.context(), last.logits[t]));
      choices.push_back({sorted(last.selection[t]), sorted(last.expert_ids.slice(0, t * each, each))});
    }
  }
  static inline Index listed = 3;
  std::vector<Array> logits;
  std::vector<std::vector<std::vector<double>>> choices;
};

}  // namespace

TEST_CASE("where they choose the same keys and experts, all forms give the portable kernels' logits", "[step][tuned]") {
  const auto [weights, sequences, caches] =
      GENERATE(table<Type, Index, CacheOptions>({{Type::bf16, 3, {}},
                                                 {Type::e4m3, 5, {CacheFormat::fp8, CacheFormat::fp4, true}},
                                                 {Type::e2m1x2, 2, {CacheFormat::fp8, CacheFormat::fp8}}}));
  CAPTURE(weights, sequences);
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{weights};
  StepResult::listed = weights == Type::e2m1x2 ? 2 : 3;
  const auto result = [&, sequences = sequences, caches = caches](StepForm form, Kernels kernels) {
    Decoder decoder{ctx, small.model, {.sequences = sequences, .cache_tokens = 70 * sequences, .caches = caches}};
    const Batches ids = continued(decoder, sequences, 63, {.max_new = 2, .form = form}, kernels);
    CHECK(decoder.report().form == form);
    return std::pair{ids, StepResult{decoder, sequences}};
  };
  const auto [plain_ids, plain] = result(StepForm::launches, Kernels::portable);
  for (const StepForm form : {StepForm::resident, StepForm::graph, StepForm::launches}) {
    if (form != StepForm::resident && !is_real_gpu()) continue;
    const auto [ids, tuned] = result(form, Kernels::tuned);
    Index compared = 0;
    for (Index t = 0; t < sequences; ++t) {
      if (ids[t][0] != plain_ids[t][0] || tuned.choices[t] != plain.choices[t]) continue;
      CAPTURE(int(form), t);
      CHECK(reference::worst_row_error(tuned.logits[t], plain.logits[t].values) <= 0x1p-5);
      ++compared;
    }
    CHECK(compared > 0);
  }
}

TEST_CASE("resident steps give the same ids and bits on any number of workgroups", "[step][tuned]") {
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{Type::e2m1x2, 1, R"("intermediate_size": 128)"};
  const Generation generation{
      .max_new = sized(40, 3), .sampling = {.temperature = 1, .top_p = 0.9f}, .form = StepForm::resident};
  std::vector<std::pair<Batches, std::vector<double>>> results;
  // The last are more than can be resident.
  for (const Index workgroups : {1, 5, 5 * ctx.info().compute_units}) {
    Decoder decoder{ctx, small.model, {.cache_tokens = 100}};
    internal::limit_resident(decoder, workgroups);
    const Batches ids = continued(decoder, 1, 41, generation);
    results.emplace_back(ids, reference::download(ctx, internal::last_step(decoder).logits).values);
    CHECK((results.back() == results.front()));
  }
  // Each id was drawn from the logits that follow those before it.
  Decoder decoder{ctx, small.model, {.cache_tokens = 100}};
  start(decoder, 1, 41);
  std::vector<std::int32_t> fed = results[0].first[0];
  fed.insert(fed.begin(), 1), fed.pop_back();
  const OnDevice logits{ctx, nans(Type::f32, {1, 100})};
  ctx.set_kernels(Kernels::portable);
  decoder.forward({{{0, fed}}}, logits);
  CHECK(reference::worst_row_error(logits.download(), results[0].second) <= 0.25);
}

TEST_CASE("a resident launch ends at an end id, and a wait that runs out names its stage", "[step][tuned]") {
  Context ctx = context();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{Type::e4m3, 1, R"("intermediate_size": 128)"};
  Generation generation{.max_new = 2, .form = StepForm::resident};
  Decoder first{ctx, small.model, {.cache_tokens = 50}};
  const Batches ids = continued(first, 1, 5, generation);
  REQUIRE(ids[0][0] != ids[0][1]);

  small.write("generation_config.json", "{\"eos_token_id\": " + std::to_string(ids[0][1]) + "}");
  Decoder decoder{ctx, small.model, {.cache_tokens = 50}};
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
  CHECK(timeline.turns.size() > timeline.stages.size());

  internal::limit_resident(decoder, 0, 1);
  CHECK_THROWS_WITH(continued(decoder, 1, 5, generation), Says("gave up waiting for the input of \""));
  CHECK(decoder.length(0) == 6);
}

TEST_CASE("stop ends a generation, once", "[decoder]") {
  Context ctx = context();
  const SmallModel small{Type::bf16, 1, R"("intermediate_size": 128)"};
  Decoder decoder{ctx, small.model, {.cache_tokens = 50}};
  Generation generation{.max_new = 9};
  Index given = 0;
  generation.on_token = [&](Index, std::int32_t) { ++given == 3 ? decoder.stop() : void(); };
  CHECK(continued(decoder, 1, 2, generation)[0].size() == 3);
  CHECK(decoder.length(0) == 5);
  CHECK(continued(decoder, 1, 2, generation)[0].size() == 9);
}

TEST_CASE("a request from another thread ends a resident launch", "[step][tuned][long]") {
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, Activations::wide);
  // On one workgroup, the launch of 256 steps would take many seconds.
  Decoder decoder{ctx, SyntheticModel{"glm-4.7-flash", 1, 0, Type::bf16}, {.cache_tokens = 300}};
  internal::limit_resident(decoder, 1);
  const std::jthread asker{[&] { std::this_thread::sleep_for(std::chrono::milliseconds{500}), decoder.stop(); }};
  CHECK(generate(decoder, Batches{{1}}, {.max_new = 257, .form = StepForm::resident})[0].size() < 257);
}

TEST_CASE("two resident launches that each want the whole GPU both finish", "[step][tuned][long]") {
  skip_if_emulated();
  require_tuned(context());
  const SmallModel small{Type::e2m1x2};
  const auto run = [&] {
    Context ctx = context();
    Decoder decoder{ctx, small.model, {.cache_tokens = 1001}};
    return generate(decoder, Batches{{1}},
                    {.max_new = 1000, .sampling = {.temperature = 1}, .form = StepForm::resident});
  };
  const Batches alone = run();
  auto other = std::async(std::launch::async, run);
  CHECK((run() == alone));
  CHECK((other.get() == alone));
}

TEST_CASE("100,000 resident steps finish, and give the same ids twice", "[step][tuned][long][.soak]") {
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, Activations::wide);
  const SmallModel small{Type::e2m1x2};
  Decoder decoder{ctx, small.model, {.cache_tokens = 1001}};
  const auto run = [&] {
    Batches all;
    for (std::int32_t round = 0; round < 100; ++round) {
      decoder.truncate(0, 0);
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
  const SmallModel small{Type::e2m1x2};
  std::vector<std::vector<float>> drafted;
  for (const StepForm form : {StepForm::launches, StepForm::graph, StepForm::resident}) {
    Decoder decoder{ctx, small.model, {.cache_tokens = 100, .drafts = 3}};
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
    CHECK(reference::worst_row_error({Type::f32, {1, 100}, wide(drafted.back())}, wide(drafted.front())) <= 0.1);
  }
}

TEST_CASE("a form that cannot serve says why before any prompt is spent", "[decoder]") {
  Context ctx = context();
  Decoder decoder{ctx, checkpoint("odd-glm-dsa"), {.type = Type::f32, .cache_tokens = 9}};
  CHECK_THROWS_WITH(generate(decoder, Batches{{1}}, {.form = StepForm::graph}), Says("a step cannot be a graph: "));
  CHECK_THROWS_WITH(generate(decoder, Batches{{1}}, {.on_timeline = [](const Timeline&) {}}),
                    Says("cannot be resident: "));
  CHECK(decoder.length(0) == 0);
}

}  // namespace ferry::test
