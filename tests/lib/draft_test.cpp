#include <algorithm>

#include "lib/checkpoint/npy.hpp"
#include "lib/model/probe.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "tests/lib/reference_model.hpp"
#include "tests/lib/with_mtp.hpp"

namespace ferry::test {
namespace {

using Tokens = std::vector<std::int32_t>;

Tokens prompt_of(Index length) {
  Tokens prompt = read_ids(checkpoint("glm-dsa") / "tokens.txt");
  prompt.resize(length);
  return prompt;
}

double relative_difference(std::span<const float> actual, const std::vector<double>& expected) {
  return reference::worst_row_error(
      {Type::f32, {1, std::ssize(actual)}, std::vector<double>(actual.begin(), actual.end())}, expected);
}

}  // namespace

TEST_CASE("the fp64 model gives transformers' logits", "[decoder][drafts]") {
  ReferenceModel model{checkpoint("glm-dsa")};
  ReferenceModel::Vector state;
  for (const std::int32_t token : prompt_of(24)) state = model.next(token);
  std::vector<float> stored(256);
  NpyReader{checkpoint("glm-dsa") / "logits.npy"}.read_row(23, stored);
  CHECK(relative_difference(stored, model.logits(state)) <= 1e-5);
}

TEST_CASE("with no, some or all drafts accepted, ids are unchanged and the MTP logits are those in fp64",
          "[decoder][drafts][heavy]") {
  // The ids pass the indexer's 16 keys, or the end of a page.
  const auto [length, shares_keys] = GENERATE(table<Index, bool>({{10, true}, {58, false}}));
  const Index right = GENERATE(0, 1, 3);  // of each step's 3 drafts
  CAPTURE(length, shares_keys, right);
  const WithMtp folder{shares_keys};
  Context ctx = context();
  const Generation generation{.max_new = 13, .ignore_end_ids = true};
  Decoder plain{ctx, folder.path, {.type = Type::f32, .cache_tokens = 80, .latent_norm_eps = kTheirLatentEps}};
  Tokens all = prompt_of(length);
  const Tokens expected = generate(plain, std::vector<Tokens>{all}, generation)[0];
  all.insert(all.end(), expected.begin(), expected.end());

  ReferenceModel model{folder.path};
  std::vector<ReferenceModel::Vector> states;
  for (const std::int32_t token : all) states.push_back(model.next(token));
  Index filled = 0, before = 0, depth = 0, observed = 0;
  ReferenceModel::Vector state;
  std::int32_t drafted = 0;
  Decoder decoder{
      ctx, folder.path, {.type = Type::f32, .cache_tokens = 80, .drafts = 3, .latent_norm_eps = kTheirLatentEps}};
  Index given = 0;
  internal::observe_drafts(
      decoder, [&, shares = shares_keys, length = length](Index, Index position, auto logits, std::int32_t& id) {
        depth = std::exchange(before, given) == given ? depth + 1 : 0;
        for (; filled < length + given - 1; ++filled)
          state = model.next_mtp(filled, states[filled], all[filled + 1], false);
        if (depth > 0) state = model.next_mtp(position - 2, state, drafted, shares);
        CHECK(position == length + given + depth);
        CHECK(relative_difference(logits, model.logits(state)) <= 1e-4);
        id = drafted = (all[position] + (depth >= right)) % 256;
        ++observed;
      });
  // The prompt comes in two calls, so an entry waits between them.
  decoder.forward({{{0, std::span{all}.first(4)}}}, {});
  Generation counted = generation;
  counted.start = Start::append;
  counted.on_token = [&](Index, std::int32_t) { ++given; };
  CHECK(generate(decoder, std::vector<Tokens>{Tokens(all.begin() + 4, all.begin() + length)}, counted)[0] == expected);
  const GenerationReport report = decoder.report();
  CHECK((report.steps == 12 / (1 + right) && report.accepted == 12 - report.steps && report.drafts == observed));
  CHECK(decoder.length(0) == length + 12);
}

TEST_CASE("drafts keep the distribution of sampled ids", "[decoder][drafts][long]") {
  constexpr Index kSequences = 300;
  const WithMtp folder{false};
  Context ctx = context();
  const Generation generation{
      .max_new = 3, .sampling = {.temperature = 1, .top_k = 2, .seed = 7}, .ignore_end_ids = true};
  const std::vector prompts(kSequences, prompt_of(1));
  DecoderOptions options{.type = Type::f32,
                         .sequences = kSequences,
                         .cache_tokens = 4 * kSequences,
                         .drafts = 1,
                         .latent_norm_eps = kTheirLatentEps};
  Decoder decoder{ctx, folder.path, options};

  // The chance of each pair of first ids, and for each first id its likeliest follower, which is then always drafted.
  std::map<Tokens, double> chances;
  Tokens likeliest(256);
  const auto distribution_after = [&](const Tokens& more) {
    ReferenceModel model{folder.path};
    ReferenceModel::Vector state = model.next(prompts[0][0]);
    for (const std::int32_t token : more) state = model.next(token);
    return reference::distribution(model.logits(state), generation.sampling);
  };
  const std::vector<double> first = distribution_after({});
  for (std::int32_t a = 0; a < 256; ++a) {
    if (first[a] == 0) continue;
    const std::vector<double> second = distribution_after({a});
    likeliest[a] = std::int32_t(std::ranges::max_element(second) - second.begin());
    for (std::int32_t b = 0; b < 256; ++b)
      if (second[b] > 0) chances[{a, b}] = first[a] * second[b];
  }
  Tokens firsts(kSequences, -1);
  Generation watched = generation;
  watched.on_token = [&](Index s, std::int32_t id) { firsts[s] = firsts[s] < 0 ? id : firsts[s]; };
  internal::observe_drafts(decoder, [&](Index s, Index, auto, std::int32_t& id) { id = likeliest[firsts[s]]; });
  const auto results = generate(decoder, prompts, watched);
  CHECK((decoder.report().accepted > 0 && decoder.report().accepted < decoder.report().drafts));
  double chi_squared = 0;
  for (const auto& [pair, chance] : chances) {
    const auto count = std::ranges::count_if(
        results, [&, pair = pair](const Tokens& ids) { return std::equal(pair.begin(), pair.end(), ids.begin()); });
    chi_squared += std::pow(double(count) - chance * kSequences, 2) / (chance * kSequences);
  }
  CHECK(chi_squared < 16.3);  // 3 degrees of freedom, at a chance of 1 in 1000

  options.drafts = 0;
  Decoder plain{ctx, folder.path, options};
  CHECK((generate(plain, prompts, generation) == results));
}

TEST_CASE("a draft that is an end id ends its sequence", "[decoder][drafts]") {
  const WithMtp folder{false};
  const Tokens greedy = read_ids(checkpoint("glm-dsa") / "greedy.txt");
  folder.write("generation_config.json", Json{{"eos_token_id", greedy[2]}}.dump());
  Context ctx = context();
  Decoder decoder{
      ctx, folder.path, {.type = Type::f32, .cache_tokens = 80, .drafts = 3, .latent_norm_eps = kTheirLatentEps}};
  internal::observe_drafts(decoder, [&](Index, Index position, auto, std::int32_t& id) { id = greedy[position - 64]; });
  CHECK(generate(decoder, std::vector<Tokens>{prompt_of(64)})[0] == Tokens(greedy.begin(), greedy.begin() + 3));
  CHECK(decoder.length(0) == 66);
}

}  // namespace ferry::test
