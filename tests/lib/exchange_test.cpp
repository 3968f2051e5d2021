// Resident steps of several ranks that run at once on one GPU, and exchange their sums through its memory.
#include <random>

#include "lib/model/probe.hpp"
#include "tests/lib/thread_ranks.hpp"
#include "tests/reference/replay.hpp"

#include "support/files.hpp"

namespace ferry::test {
namespace {

using Drawn = std::vector<std::vector<std::int32_t>>;

// Each rank has a head, a slice of every MLP and a share of the vocabulary. No choice can flip: every token takes both
// experts, and all keys.
struct ModelForRanks : TemporaryFolder {
  explicit ModelForRanks(int ranks, Index layers = sized(2, 1))
      : model{path.string(), layers, layers / 2, sized(Type::e2m1x2, Type::bf16)} {
    const std::string inner = std::to_string(sized(256, 64) * ranks);
    write("config.json", R"({"model_type": "deepseek_v3", "num_hidden_layers": 2, "first_k_dense_replace": 1,
      "q_lora_rank": 128, "kv_lora_rank": 512, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128,
      "num_experts_per_tok": 2, "n_routed_experts": 2, "n_group": 1, "topk_group": 1, "vocab_size": )" +
                             std::to_string(sized(4099, 301)) + ", \"hidden_size\": " + std::to_string(sized(256, 64)) +
                             ", \"num_attention_heads\": " + std::to_string(ranks) +
                             ", \"intermediate_size\": " + inner + ", \"moe_intermediate_size\": " + inner + "}");
  }
  Decoder open(Context& ctx, Group* group, Index sequences = 1) const {
    return {ctx, model, {.type = Type::bf16, .sequences = sequences, .cache_tokens = 1100 * sequences, .group = group}};
  }
  SyntheticModel model;
};

std::vector<double> last_logits(Decoder& decoder) {
  const ConstView logits = internal::last_step(decoder).logits;
  std::vector<double> all;
  for (Index row = 0; row < logits.extent(0); ++row)
    std::ranges::copy(reference::download(decoder.context(), logits[row]).values, std::back_inserter(all));
  return all;
}

// From empty sequences, so that nothing but steps runs.
Drawn take_steps(Decoder& decoder, Index sequences, Index steps, StepForm form, std::int32_t first = 1) {
  std::vector<StepInput> inputs;
  for (Index s = 0; s < sequences; ++s)
    decoder.truncate(s, 0), inputs.push_back({s, first + std::int32_t(s), {.temperature = 1}, std::uint32_t(s)});
  Drawn ids(sequences);
  while (std::ssize(ids[0]) < steps) {
    const auto outputs = step(decoder, inputs, {.max_new = steps - std::ssize(ids[0]), .form = form});
    for (Index s = 0; s < sequences; ++s)
      ids[s].insert(ids[s].end(), outputs[s].ids.begin(), outputs[s].ids.end()), inputs[s].token = ids[s].back();
  }
  return ids;
}

template <class T>
bool all_equal(const std::vector<T>& each) {
  return std::ranges::count(each, each[0]) == std::ssize(each);
}

const std::string kNone;

}  // namespace

TEST_CASE("ranks hold the same bits, which are close to those of sums by the host", "[exchange][tuned]") {
  require_tuned(context());
  const auto [ranks, sequences] = GENERATE(table<int, Index>({{2, 2}, {3, 1}, {8, 5}}));
  if (is_emulated() && ranks > 3) return;
  CAPTURE(ranks);
  const ModelForRanks small{ranks};
  std::vector<std::vector<double>> logits(ranks), by_host(ranks);
  std::vector<Drawn> ids(ranks);
  const auto errors =
      ThreadRanks{ranks, true}.run([&, sequences = sequences](Context& ctx, ThreadRanks::Member& group) {
        const int rank = group.rank();
        group.offers_memory |= group.size() == 3;
        Decoder decoder = small.open(ctx, &group, sequences);
        internal::limit_resident(decoder, sized(3, 1) + rank);
        const Drawn drawn = ids[rank] = take_steps(decoder, sequences, sized(70, 2), StepForm::resident);
        logits[rank] = last_logits(decoder);
        ctx.set_kernels(Kernels::portable);
        std::vector<StepInput> last;
        for (Index s = 0; s < sequences; ++s) {
          std::vector<std::int32_t> fed{1 + std::int32_t(s)};
          fed.insert(fed.end(), drawn[s].begin(), drawn[s].end() - 2);
          decoder.truncate(s, 0), decoder.forward({{{s, fed}}}, {}), last.push_back({s, drawn[s].end()[-2]});
        }
        step(decoder, last, {.form = StepForm::launches});
        by_host[rank] = last_logits(decoder);
      });
  REQUIRE(errors == std::vector(ranks, kNone));
  CHECK((all_equal(logits) && all_equal(ids)));
  const Index vocabulary = std::ssize(logits[0]) / sequences;
  CHECK(reference::worst_row_error({Type::f32, {sequences, vocabulary}, logits[0]}, by_host[0]) <= 0x1p-5);
}

TEST_CASE("ranks that cannot reach one another find that out at once, and go on without", "[exchange][tuned]") {
  require_tuned(context());
  const ModelForRanks small{2, 1};
  std::vector<GenerationReport> reports(2);
  const auto errors = ThreadRanks{2, true}.run([&](Context& ctx, ThreadRanks::Member& group) {
    group.offers_memory = true, group.is_cut_off = group.rank() == 1;
    Decoder decoder = small.open(ctx, &group);
    internal::limit_resident(decoder, 1, sized(1 << 20, 1 << 10));
    try {
      take_steps(decoder, 1, 1, StepForm::resident);
    } catch (const Error&) {
      take_steps(decoder, 1, 1, StepForm::automatic);
      reports[group.rank()] = decoder.report();
      throw;
    }
  });
  for (int rank = 0; rank < 2; ++rank) {
    CHECK(reports[rank].form == StepForm::launches);
    CHECK_THAT(reports[rank].fallback, Says("gave up waiting for the other ranks in \"a trial\""));
    CHECK_THAT(errors[rank], Says("cannot be resident: ") && Says("a trial"));
  }
}

TEST_CASE("a rank that dies at any meeting of a step ends the others with an error", "[exchange][tuned][long]") {
  skip_if_emulated();
  require_tuned(context());
  const ModelForRanks small{3, 1};
  Index later = 1;
  for (;; ++later) {
    const auto errors = ThreadRanks{3, true}.run([&](Context& ctx, ThreadRanks::Member& group) {
      group.offers_memory = true;
      Decoder decoder = small.open(ctx, &group);
      take_steps(decoder, 1, 1, StepForm::resident);
      if (group.rank() == 1) group.last_meeting = group.meetings + later;
      take_steps(decoder, 1, 9, StepForm::resident);
    });
    CAPTURE(later);
    if (errors[0].empty()) break;  // after the last meeting
    CHECK(errors == std::vector<std::string>{"a rank is gone", "it has died", "a rank is gone"});
  }
  CHECK(later > 4);
}

TEST_CASE("ranks go on after a launch that has failed on one of them", "[exchange][tuned][long]") {
  skip_if_emulated();
  require_tuned(context());
  const ModelForRanks small{2};
  std::vector<std::string> failures(2);
  std::vector<Drawn> before(2), after(2);
  const auto errors = ThreadRanks{2, true}.run([&](Context& ctx, Group& group) {
    Decoder decoder = small.open(ctx, &group);
    before[group.rank()] = take_steps(decoder, 1, 20, StepForm::resident);
    internal::limit_resident(decoder, 0, group.rank() == 1 ? 1 : 1 << 18);
    try {
      take_steps(decoder, 1, 20, StepForm::resident, 7);
    } catch (const Error& error) {
      failures[group.rank()] = error.what();
    }
    internal::limit_resident(decoder, 0);
    after[group.rank()] = take_steps(decoder, 1, 20, StepForm::resident);
  });
  REQUIRE(errors == std::vector(2, kNone));
  CHECK_THAT(failures[0], Says("rank 0: ") && Says("gave up waiting"));
  CHECK((failures[1] == failures[0] && after == before));
}

TEST_CASE("100,000 steps with random stalls neither hang nor differ", "[exchange][tuned][long][.soak]") {
  skip_if_emulated();
  require_tuned(context());
  const int ranks = GENERATE(2, 3, 8);
  CAPTURE(ranks);
  const ModelForRanks small{ranks, 1};
  constexpr int kRounds = 100, kKinds = 4;  // the first round of each kind has no stalls
  std::vector<std::vector<std::pair<Drawn, std::vector<double>>>> results(ranks);
  const auto errors = ThreadRanks{ranks, true}.run([&](Context& ctx, Group& group) {
    Decoder decoder = small.open(ctx, &group);
    std::mt19937 random{unsigned(group.rank())};
    for (int round = 0; round < kKinds + kRounds; ++round) {
      internal::limit_resident(decoder, 8 + Index(random() % 9), 1 << 24, round < kKinds ? 0 : random() % 40000);
      const Drawn ids = take_steps(decoder, 1, 1000, StepForm::resident, round % kKinds);
      results[group.rank()].emplace_back(ids, last_logits(decoder));
    }
  });
  REQUIRE(errors == std::vector(ranks, kNone));
  CHECK(all_equal(results));
  CHECK(std::equal(results[0].begin() + kKinds, results[0].end(), results[0].begin()));
}

}  // namespace ferry::test
