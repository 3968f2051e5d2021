// What a serving engine calls: `step` and `fork`.
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "lib/model/probe.hpp"
#include "tests/lib/small_model.hpp"
#include "tests/lib/with_mtp.hpp"

namespace ferry::test {
namespace {

using Tokens = std::vector<std::int32_t>;

Tokens random_tokens(Index count, std::uint64_t seed) {
  const Array ids = integers({count}, Seed{seed}, 0, 100);
  return {ids.values.begin(), ids.values.end()};
}

// Puts in all of the text but its last token.
StepInput begin_with(Decoder& decoder, Index sequence, const Tokens& text) {
  decoder.truncate(sequence, 0);
  if (text.size() > 1) decoder.forward({{{sequence, std::span{text}.first(text.size() - 1)}}}, {});
  return {sequence, text.back()};
}

// A request as an engine keeps it. Its stream goes with it, whichever sequence it has.
struct Served {
  StepInput input(Index sequence) const { return {sequence, text.back(), sampling, stream}; }
  Tokens text;
  Sampling sampling;
  std::uint32_t stream;
  Index begun = std::ssize(text);  // its length when it came, or was forked
};

// Requests come, fork, are cut back and leave at random. Gives each as it left.
std::vector<Served> serve_at_random(Decoder& decoder, Index sequences, int rounds, Index longest) {
  const Sampling samplings[] = {
      {}, {}, {.temperature = 0.8f, .seed = 3}, {.top_k = 5}, {.top_p = 0.7f, .min_p = 0.01f}};
  std::mt19937 random{1};
  std::map<Index, Served> live;
  std::vector<Served> done;
  for (int round = 0; round < rounds; ++round) {
    const Index s = Index(random() % sequences), other = Index(random() % sequences);
    const Sampling sampling = samplings[random() % std::size(samplings)];
    if (live.contains(s)) {
      done.push_back(live.extract(s).mapped()), decoder.truncate(s, 0);
    } else if (live.contains(other)) {
      Tokens text = live.at(other).text;
      text.resize(text.size() - random() % std::min<std::size_t>(text.size(), 9));
      decoder.fork(other, s), decoder.truncate(s, std::ssize(text) - 1);
      text.back() = std::int32_t(random() % 100);
      live.emplace(s, Served{text, sampling, std::uint32_t(round)});
    } else {
      const Tokens text = random_tokens(random() % 2 ? 1 + Index(random() % 9) : longest - Index(random() % 9), round);
      begin_with(decoder, s, text), live.emplace(s, Served{text, sampling, std::uint32_t(round)});
    }
    std::vector<StepInput> inputs;
    for (const auto& [sequence, request] : live)
      if (random() % 4 > 0) inputs.push_back(request.input(sequence));
    std::shuffle(inputs.begin(), inputs.end(), random);
    const auto outputs = step(decoder, inputs, {.max_new = 1 + Index(random() % 3)});
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Tokens& text = live.at(inputs[i].sequence).text;
      text.insert(text.end(), outputs[i].ids.begin(), outputs[i].ids.end());
      REQUIRE(decoder.length(inputs[i].sequence) == std::ssize(text) - 1);
    }
  }
  for (const auto& [sequence, request] : live) done.push_back(request);
  return done;
}

std::vector<double> log_softmax_after(Decoder& decoder, const Tokens& text) {
  const OnDevice logits{decoder.context(), nans(Type::f32, {1, decoder.info().vocabulary})};
  decoder.truncate(0, 0), decoder.forward({{{0, text}}}, logits);
  std::vector<double> values = logits.download().values;
  double sum = 0;
  for (const double logit : values) sum += std::exp(logit);
  for (double& logit : values) logit -= std::log(sum);
  return values;
}

}  // namespace

TEST_CASE("ids do not depend on drafts, on fork, or on the sequences that come and go", "[decoder][serve][heavy]") {
  const auto [name, drafts] = GENERATE(table<std::string, Index>({{"odd-llama", 0}, {"gpt-oss", 0}, {"", 0}, {"", 2}}));
  CAPTURE(name, drafts);
  Context ctx = context();
  const WithMtp with_mtp{true};
  const fs::path folder = name.empty() ? with_mtp.path : checkpoint(name);
  Decoder alone{ctx, folder, {.type = Type::f32, .cache_tokens = 200}};
  Decoder shared{ctx, folder, {.type = Type::f32, .sequences = 4, .cache_tokens = 500, .drafts = drafts}};
  Index compared = 0;
  for (const Served& served : serve_at_random(shared, 4, 30, 68)) {
    Served again = served;
    again.text.resize(served.begun), begin_with(alone, 0, again.text);
    for (; again.text.size() < served.text.size(); ++compared)
      again.text.push_back(step(alone, {{again.input(0)}})[0].ids.at(0));
    CHECK(again.text == served.text);
  }
  CHECK(compared > 30);
}

TEST_CASE("in the fast forms too, each greedy id is the likeliest but for rounding", "[step][serve][tuned][long]") {
  Context ctx = context();
  skip_if_emulated();
  choose_tuned(ctx, Activations::wide);
  const Index drafts = GENERATE(0, 2);
  // Every token takes both experts, and the indexer all keys.
  const SmallModel small{Type::e2m1x2, 2, R"("intermediate_size": 2176, "index_topk": 2048)", 2};
  Decoder alone{ctx, small.model, {.type = Type::bf16, .cache_tokens = 400}};
  Decoder shared{ctx, small.model, {.type = Type::bf16, .sequences = 20, .cache_tokens = 6000, .drafts = drafts}};
  Index compared = 0;
  for (const Served& served : serve_at_random(shared, 20, 150, 130)) {
    for (Index at = served.begun; at < std::ssize(served.text) && served.sampling.effective_temperature() == 0; ++at) {
      const auto scores = log_softmax_after(alone, {served.text.begin(), served.text.begin() + at});
      const auto [least, most] = std::ranges::minmax(scores);
      CHECK(most - scores[served.text[at]] <= (most - least) * 0x1p-6);
      ++compared;
    }
  }
  CHECK(compared > 200);
  CHECK(shared.report().form != StepForm::launches);
}

TEST_CASE("each row is drawn as `sample` draws it alone", "[decoder][serve]") {
  Context ctx = context();
  const SmallModel small{Type::bf16, 1, R"("intermediate_size": 128)"};
  const std::vector<Sampling> all{{.temperature = 9, .top_k = 3},
                                  {.temperature = 9, .top_p = 0.2f, .seed = 5},
                                  {},
                                  {.temperature = 9, .top_k = 9, .top_p = 0.5f},
                                  {.temperature = 2, .min_p = 0.8f},
                                  {.temperature = 9}};
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .sequences = 6, .cache_tokens = 60}};
  ctx.reserve_workspace(1 << 20);
  for (const auto& [first, count] : {std::pair{0, 6}, {0, 1}, {1, 1}, {2, 3}, {0, 6}}) {
    std::vector<StepInput> inputs;
    for (int s = first; s < first + count; ++s) inputs.push_back({s, s, all[s], std::uint32_t(7 * s)});
    const auto outputs = step(decoder, inputs);
    for (int row = 0; row < count; ++row) {
      const StepInput& input = inputs[row];
      const OnDevice counter{ctx, list({input.stream * 0x1p32 + double(decoder.length(input.sequence))}, Type::i64)};
      const OnDevice id{ctx, list({-1})};
      sample(ctx, internal::last_step(decoder).logits.slice(0, row, 1), input.sampling, counter, id);
      CHECK(outputs[row].ids.at(0) == id.download().values[0]);
    }
  }
}

TEST_CASE("a batch of a size that has come before builds nothing", "[decoder][serve]") {
  Context ctx = context();
  const SmallModel small{Type::bf16, 1, R"("intermediate_size": 128)"};
  Decoder decoder{ctx, small.model, {.type = Type::bf16, .sequences = 3, .cache_tokens = 30}};
  const std::int32_t end = 9;
  step(decoder, {{{0, 1, {.top_k = 3}}, {1, 2, {.top_k = 3}}}}), step(decoder, {{{0, 1, {.top_k = 3}}}});
  const Index built = internal::steps_built(decoder);
  step(decoder, {{{2, 5, {.temperature = 2, .top_k = 7, .seed = 1}, 4, {&end, 1}}, {0, 3, {.top_k = 2}}}});
  step(decoder, {{{1, 5, {.top_k = 9}}}});
  CHECK(internal::steps_built(decoder) == built);
}

TEST_CASE("log-probabilities are the model's own, whatever the mask and the filters", "[decoder][serve]") {
  Context ctx = context();
  Decoder decoder{ctx, checkpoint("odd-llama"), {.type = Type::f32, .sequences = 2, .cache_tokens = 40}};
  const Tokens text{4, 8, 15, 16};
  const std::vector<double> expected = log_softmax_after(decoder, text);
  Tokens order(expected.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int32_t id) { return -expected[id]; });

  std::vector<std::uint32_t> mask(4);
  for (const std::int32_t id : {order[70], order[100]}) mask[id / 32] |= 1U << id % 32;
  StepInput free = begin_with(decoder, 1, text), masked = begin_with(decoder, 0, text);
  free.sampling = {.temperature = 3, .top_k = 4}, masked.mask = mask;
  const auto outputs = step(decoder, {{free, masked}}, {.max_new = 5, .log_probabilities = true, .likeliest = 3});
  CHECK(std::ranges::find(order, outputs[0].ids.at(0)) - order.begin() < 4);
  CHECK(outputs[1].ids == Tokens{order[70]});
  for (const StepOutput& out : outputs) {
    CHECK(std::abs(out.log_probabilities.at(0) - expected[out.ids[0]]) < 1e-4);
    REQUIRE(out.likeliest.at(0).size() == 3);
    for (int i = 0; i < 3; ++i) {
      CHECK(out.likeliest[0][i].id == order[i]);
      CHECK(std::abs(out.likeliest[0][i].log_probability - expected[order[i]]) < 1e-4);
    }
  }
}

TEST_CASE("each row has end ids of its own, however many", "[decoder][serve]") {
  Context ctx = context();
  Decoder decoder{ctx, checkpoint("odd-llama"), {.type = Type::f32, .sequences = 2, .cache_tokens = 40}};
  const std::int32_t next = step(decoder, {{begin_with(decoder, 0, {4, 8})}})[0].ids.at(0);
  Tokens ends(20, (next + 1) % 100);
  StepInput other = begin_with(decoder, 0, {4, 8}), ending = begin_with(decoder, 1, {4, 8});
  ends.back() = next, ending.end_ids = ends, other.end_ids = std::span{ends}.first(1);
  const auto outputs = step(decoder, {{other, ending}});
  CHECK((outputs[0].finish == Finish::none && outputs[1].finish == Finish::end_id && outputs[1].ids == Tokens{next}));
}

TEST_CASE("forks share whole pages, which count once", "[decoder][serve]") {
  Context ctx = context();
  Decoder decoder{ctx, checkpoint("odd-llama"), {.type = Type::f32, .sequences = 5, .cache_tokens = 64 + 4 * 6}};
  decoder.forward({{{0, random_tokens(70, 1)}}}, {});
  for (const Index to : {1, 2, 3}) decoder.fork(to - 1, to);
  CHECK_THROWS_WITH(decoder.fork(0, 4), Says("fork: ") && Says("cache_tokens"));
  CHECK_THROWS_WITH(decoder.fork(0, 1), Says("sequence 1 has 70 tokens; expected none"));
  CHECK_THROWS_WITH(step(decoder, {{{3, 1}}}), Says("cache_tokens"));
  decoder.truncate(0, 0);
  CHECK(step(decoder, {{{3, 1}}})[0].ids == step(decoder, {{{1, 1}}})[0].ids);
  CHECK((decoder.length(2) == 70 && decoder.length(3) == 71 && decoder.length(4) == 0));
}

TEST_CASE("a bad step names its cause, and changes no sequence", "[decoder][serve]") {
  Context ctx = context();
  Decoder decoder{ctx, checkpoint("odd-llama"), {.sequences = 2, .cache_tokens = 20}};
  const StepInput good = begin_with(decoder, 0, {1, 2, 3});
  const auto refuses = [&](const StepInput& bad, const std::string& cause, const StepOptions& options = {}) {
    CHECK_THROWS_WITH(step(decoder, {{good, bad}}, options), Says(cause));
    CHECK((decoder.length(0) == 2 && decoder.length(1) == 0));
  };
  const std::uint32_t past_the_end[] = {0, 0, 0, ~0U << 5};
  refuses(good, "sequence 0");
  refuses({2, 1}, "sequence 2");
  refuses({1, 101}, "the id 101");
  refuses({1, 1, {.top_p = 2}}, "top_p");
  refuses({.sequence = 1, .token = 1, .mask = past_the_end}, "leaves no id");
  refuses({.sequence = 1, .token = 1, .mask = std::span{past_the_end}.last(3)}, "has 3 words; expected 4");
  refuses({1, 1}, "max_new is 0", {.max_new = 0});
  refuses({1, 1}, "likeliest is 65", {.likeliest = 65});
  CHECK(step(decoder, {}).empty());
}

}  // namespace ferry::test
