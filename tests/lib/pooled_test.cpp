// DeepSeek-V4's compressors, through all that cuts, shares or spreads a sequence.
#include <utility>

#include "lib/checkpoint/npy.hpp"
#include "lib/model/probe.hpp"
#include "reference/array.hpp"
#include "support/device.hpp"
#include "support/files.hpp"
#include "tests/lib/reference_v4.hpp"
#include "tests/lib/thread_ranks.hpp"

namespace ferry::test {
namespace v4 {
namespace {

using Ids = std::vector<std::int32_t>;

double difference(std::span<const float> actual, const std::vector<double>& expected) {
  return reference::worst_row_error(
      {Type::f32, {1, std::ssize(actual)}, std::vector<double>(actual.begin(), actual.end())}, expected);
}

// Checks every position that goes through it against transformers.
struct Checked {
  explicit Checked(const fs::path& folder) : ids(read_ids(folder / "tokens.txt")), stored(folder / "logits.npy") {}

  std::vector<double> row(Index position) const {
    std::vector<float> values(stored.columns());
    stored.read_row(position, values);
    return {values.begin(), values.end()};
  }
  void feed(Decoder& decoder, const std::vector<std::pair<Index, Index>>& ends) const {
    std::vector<Decoder::Input> inputs;
    for (const auto& [sequence, end] : ends)
      inputs.push_back({sequence, std::span{ids}.first(end).subspan(decoder.length(sequence))});
    double worst = -1;
    decoder.forward(inputs, {}, [&](Index, Index position, auto logits) {
      worst = std::max(worst, difference(logits, row(position)));
    });
    CHECK((worst >= 0 && worst <= 1e-4));
  }

  Ids ids;
  NpyReader stored;
};

}  // namespace

TEST_CASE("DeepSeek-V4 gives transformers' logits for prompts in pieces, side by side", "[decoder][heavy]") {
  const fs::path folder = checkpoint(GENERATE("deepseek-v4", "deepseek-v4-fp4"));
  const Checked checked{folder};
  const Index all = std::ssize(checked.ids);
  Context ctx = context();
  Decoder decoder{ctx, folder, {.type = Type::f32, .sequences = 2, .cache_tokens = 2 * all}};
  for (Index piece = 1, end = 2; end < all; piece = piece * 7 % 34)
    end = std::min(end + piece, all), checked.feed(decoder, {{1, end}, {0, end - 1}});
}

TEST_CASE("after truncate and fork, DeepSeek-V4's compressors go on as if nothing had followed", "[decoder][heavy]") {
  const fs::path folder = checkpoint("deepseek-v4-fp4");
  const Checked checked{folder};
  Context ctx = context();
  Decoder decoder{ctx, folder, {.type = Type::f32, .sequences = 2, .cache_tokens = 800}};
  const Ids others(30, 5);
  // Within a group of either size, at the end of both, and at the end of a page.
  for (const Index cut : {6, 121, 128, 192, 255}) {
    CAPTURE(cut);
    checked.feed(decoder, {{0, cut}});
    decoder.fork(0, 1);
    decoder.forward({{{0, others}}}, {});
    checked.feed(decoder, {{1, cut + 20}});
    decoder.truncate(0, cut), decoder.truncate(1, 0);
    checked.feed(decoder, {{0, cut + 1}});
  }
  checked.feed(decoder, {{0, 300}});
}

TEST_CASE("DeepSeek-V4's drafts change no id, and have the logits of fp64", "[decoder][drafts][heavy]") {
  const fs::path folder = checkpoint("deepseek-v4-fp4");
  const Checked checked{folder};
  const Index length = 120;  // so that the new ids pass the end of a group of 128
  Context ctx = context();
  const Generation generation{.max_new = 13, .ignore_end_ids = true};
  Ids all(checked.ids.begin(), checked.ids.begin() + length);
  const std::vector<Ids> prompts{all};
  Decoder plain{ctx, folder, {.type = Type::f32, .cache_tokens = 140}};
  const Ids expected = generate(plain, prompts, generation)[0];
  all.insert(all.end(), expected.begin(), expected.end());

  ReferenceV4 model{folder};
  std::vector<ReferenceV4::Streams> states;
  for (const std::int32_t token : all) states.push_back(model.next(token));
  const std::vector<double> stored = checked.row(length - 1);
  CHECK(difference(std::vector<float>(stored.begin(), stored.end()), model.logits(states[length - 1])) <= 1e-5);

  for (const Index right : {0, 1, 3}) {  // of each step's 3 drafts
    CAPTURE(right);
    Decoder decoder{ctx, folder, {.type = Type::f32, .cache_tokens = 140, .drafts = 3}};
    Index filled = right == 0 ? 0 : length - 2, before = 0, depth = 0, given = 0;
    ReferenceV4::Streams state;
    std::int32_t drafted = 0;
    internal::observe_drafts(decoder, [&](Index, Index position, auto logits, std::int32_t& id) {
      depth = std::exchange(before, given) == given ? depth + 1 : 0;
      for (; filled < length + given - 1; ++filled) state = model.next_mtp(filled, states[filled], all[filled + 1]);
      if (depth > 0) state = model.next_mtp(position - 2, state, drafted);
      CHECK(difference(logits, model.logits(state, true)) <= 1e-4);
      id = drafted = (all[position] + (depth >= right)) % 128;
    });
    Generation counted = generation;
    counted.on_token = [&](Index, std::int32_t) { ++given; };
    CHECK(generate(decoder, prompts, counted)[0] == expected);
    CHECK(decoder.report().steps == 12 / (1 + right));
  }
}

// transformers has no MTP layer. These are of DeepSeek's own code.
TEST_CASE("DeepSeek-V4's first draft is that of its makers", "[decoder][drafts][heavy]") {
  const fs::path folder = checkpoint("deepseek-v4-fp4");
  Context ctx = context();
  Decoder decoder{ctx, folder, {.type = Type::f32, .cache_tokens = 400, .drafts = 1}};
  std::vector<float> first;
  internal::observe_drafts(decoder, [&](Index, Index, auto logits, std::int32_t&) {
    if (first.empty()) first.assign(logits.begin(), logits.end());
  });
  generate(decoder, std::vector<Ids>{read_ids(folder / "tokens.txt")}, {.max_new = 4, .ignore_end_ids = true});
  REQUIRE(first.size() == 128);
  CHECK(std::ranges::max_element(first) - first.begin() == 40);
  CHECK(difference(std::span{first}.first(3), {-2.2615, -1.7380, -1.7796}) <= 1e-4);
}

TEST_CASE("over ranks, DeepSeek-V4 gives one rank's ids", "[decoder][spread][heavy]") {
  const fs::path folder = checkpoint("deepseek-v4-fp4");
  Ids prompt = read_ids(folder / "tokens.txt");
  prompt.resize(40);
  const auto ids_with = [&](Context& ctx, Group* group) {
    Decoder decoder{ctx, folder, {.type = Type::f32, .cache_tokens = 60, .drafts = 2, .group = group}};
    return generate(decoder, std::vector<Ids>{prompt}, {.max_new = 8, .ignore_end_ids = true})[0];
  };
  Context ctx = context();
  std::vector<Ids> results(GENERATE(2, 3));
  const auto errors = ThreadRanks{int(results.size())}.run(
      [&](Context& own, Group& group) { results[group.rank()] = ids_with(own, &group); });
  CHECK(errors == std::vector<std::string>(results.size()));
  CHECK(results == std::vector(results.size(), ids_with(ctx, nullptr)));
}

TEST_CASE("in bf16 most of DeepSeek-V4's positions stay near transformers' logits", "[decoder]") {
  const fs::path folder = checkpoint(GENERATE("deepseek-v4", "deepseek-v4-fp4"));
  const Checked checked{folder};
  Context ctx = context();
  Decoder decoder{ctx, folder, {.type = Type::bf16, .cache_tokens = 75}};
  std::vector<double> errors;
  decoder.forward({{{0, std::span{checked.ids}.first(75)}}}, {}, [&](Index, Index position, auto logits) {
    errors.push_back(difference(logits, checked.row(position)));
  });
  std::ranges::sort(errors);
  CHECK(errors[errors.size() / 2] <= 0.05);
}

}  // namespace v4
}  // namespace ferry::test
