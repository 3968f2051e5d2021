// A model over several contexts, and over ranks that are threads. tests/tools/mpi_test.py has real ones.
#include <ferry/decoder.hpp>

#include <numeric>

#include "lib/model/load/placement.hpp"
#include "tests/lib/thread_ranks.hpp"
#include "tests/lib/with_mtp.hpp"

namespace ferry::test {
namespace {

using Lists = std::vector<std::vector<std::int32_t>>;

const DecoderOptions kTwoSequences{
    .type = Type::f32, .sequences = 2, .cache_tokens = 100, .latent_norm_eps = kTheirLatentEps};
const Generation kTwelve{.max_new = 12, .ignore_end_ids = true};

// The first is longer than a page, and than any indexer's k.
Lists two_prompts(const fs::path& folder) {
  Lists prompts{read_ids(folder / "tokens.txt"), {3, 1, 4}};
  prompts[0].resize(std::min<std::size_t>(prompts[0].size(), 66));
  return prompts;
}

}  // namespace

TEST_CASE("ranks' shares cover everything once, and differ by at most a unit", "[decoder][spread]") {
  for (const Index ranks : {1, 2, 3, 7, 64}) {
    Index next = 0;
    for (Index rank = 0; rank < ranks; ++rank) {
      const Run run = Placement{true, rank, ranks}.share(2048, 128);
      CHECK((run.first == next && run.count % 128 == 0 && std::abs(run.count * ranks - 2048) < 128 * ranks));
      next += run.count;
    }
    CHECK(next == 2048);
  }
}

TEST_CASE("layers fill GPUs in order, and a host gets experts before layers", "[decoder][spread]") {
  const std::vector<LayerSize> layers{{10, 0}, {10, 5}, {10, 5}};  // with 4 experts, 70 in all
  const auto place = [&](const std::vector<Index>& rooms, bool host) {
    const auto placed = place_layers(layers, {}, 4, rooms, host);
    std::vector<Index> result = placed ? placed->sites : std::vector<Index>{};
    if (placed) result.push_back(placed->kept_experts);
    return result;
  };
  using Found = std::vector<Index>;  // each layer's site, and the experts kept there
  CHECK(place({70, -1}, true) == Found{0, 0, 0, 4});
  CHECK(place({69, 99}, true) == Found{0, 0, 0, 3});
  CHECK(place({69, 99}, false) == Found{0, 0, 1, 4});
  CHECK(place({30, 99}, true) == Found{0, 0, 0, 0});
  CHECK(place({29, 99}, true) == Found{0, 0, 1, 0});
  CHECK(place({29, 47}, true) == Found{0, 0, 1, 1});
  CHECK(place({30, 20, 99}, true) == Found{0, 0, 1, 2});
  CHECK(place({35, 34}, true).empty());
  CHECK_FALSE(place_layers(layers, LayerSize{10, 5}, 4, {9, 999}, true));
}

TEST_CASE("a model that outgrows its first device gives the same ids, whatever goes elsewhere", "[decoder][spread]") {
  const std::string name = GENERATE("odd-glm-dsa", "odd-deepseek-v3-fp8", "odd-llama", "gpt-oss", "deepseek-v4");
  const fs::path folder = checkpoint(name);
  Context first = context(), second = context(), host{Device::host(), {.check_bounds = true}};
  Decoder whole{first, folder, kTwoSequences};
  const Lists prompts = two_prompts(folder), expected = generate(whole, prompts, kTwelve);

  // Each limit is just under what the one before led to, until nothing more can leave.
  DecoderOptions options = kTwoSequences;
  options.more_contexts = {&host};
  if (name == "odd-glm-dsa") options.more_contexts = {&second, &host};
  Index moved_experts = 0, moved_layers = 0, tries = 0;
  for (Index limit = whole.holdings()[0].bytes * 2; moved_layers < whole.info().layers; ++tries) {
    options.memory_limits = {limit};
    if (name == "odd-glm-dsa") options.memory_limits.push_back(tries % 2 ? 1 : limit);
    Decoder split{first, folder, options};
    const std::vector<Holding> holdings = split.holdings();
    CAPTURE(name, limit, holdings[0].layers, holdings[0].experts, holdings.back().layers);
    CHECK(holdings[0].bytes <= limit);
    CHECK(generate(split, prompts, kTwelve) == expected);
    CHECK(std::accumulate(holdings.begin(), holdings.end(), Index{0},
                          [](Index sum, const Holding& h) { return sum + h.experts; }) == whole.holdings()[0].experts);
    moved_layers = whole.info().layers - holdings[0].layers;
    moved_experts += moved_layers == 0 && holdings.back().experts > 0;
    limit = holdings[0].bytes - 1;
  }
  CHECK((moved_experts > 0) == (name != "odd-llama"));
  options.memory_limits = {1000};
  CHECK_THROWS_AS(Decoder(first, folder, options), OutOfMemory);
}

TEST_CASE("drafts change no id of a model on two devices, or on three ranks", "[decoder][spread][drafts][heavy]") {
  const WithMtp folder{true};
  const fs::path& model = folder.path;
  const Lists prompts{{5, 6, 7, 8, 9, 10, 11, 12, 13}, {3, 1, 4}};  // the first passes the indexer's 16 keys
  DecoderOptions options = kTwoSequences;
  Context first = context(), host{Device::host()};
  Decoder plain{first, model, options};
  const Lists expected = generate(plain, prompts, kTwelve);
  options.drafts = 2, options.more_contexts = {&host};
  options.memory_limits = {Decoder{first, model, options}.holdings()[0].bytes - 30000};
  Decoder split{first, model, options};
  CHECK(split.holdings()[1].experts > 0);
  CHECK(generate(split, prompts, kTwelve) == expected);

  std::vector<Lists> results(3);
  ThreadRanks{3}.run([&](Context& ctx, Group& group) {
    Decoder decoder{ctx,
                    model,
                    {.type = Type::f32,
                     .sequences = 2,
                     .cache_tokens = 100,
                     .drafts = 2,
                     .latent_norm_eps = kTheirLatentEps,
                     .group = &group}};
    results[group.rank()] = generate(decoder, prompts, kTwelve);
  });
  CHECK(results == std::vector(3, expected));
}

TEST_CASE("a rank reads only its share of the files", "[decoder][spread]") {
  const auto bytes_read = [] {
    std::string label;
    Index bytes = 0;
    std::ifstream{"/proc/thread-self/io"} >> label >> bytes;
    return bytes;
  };
  if (bytes_read() + bytes_read() == 0)
    SKIP("this kernel does not count a thread's reads");  // the first call is itself a read
  const auto most_read = [&](int ranks) {
    std::vector<Index> bytes(ranks);
    ThreadRanks{ranks}.run([&](Context& ctx, Group& group) {
      const Index before = bytes_read();
      const Decoder decoder{ctx, checkpoint("glm-dsa"), {.cache_tokens = 1, .group = &group}};
      bytes[group.rank()] = bytes_read() - before;
    });
    return std::ranges::max(bytes);
  };
  Index shared_out = 0;
  for (const Tensor& tensor : read_safetensors_header(checkpoint("glm-dsa") / "model.safetensors"))
    for (const char* part : {".experts.", "attn.q_b_proj", "kv_b_proj", "o_proj"})
      shared_out += tensor.name.find(part) != std::string::npos ? tensor.bytes : 0;
  CHECK(most_read(1) - most_read(2) >= shared_out * 49 / 100);
}

TEST_CASE("ranks agree on the synthetic weights that all of them hold", "[decoder][spread]") {
  std::vector<std::vector<float>> logits(4, std::vector<float>(101));  // one of the four has no head
  ThreadRanks{4}.run([&](Context& ctx, Group& group) {
    Decoder decoder{ctx, SyntheticModel{checkpoint("odd-glm-dsa").string()}, {.cache_tokens = 9, .group = &group}};
    const std::int32_t tokens[] = {1, 2, 3};
    decoder.forward({{{0, tokens}}}, ctx.mapped(View{logits[group.rank()].data(), {1, 101}}));
  });
  CHECK((logits[0][0] != 0 && logits == std::vector(4, logits[0])));
}

TEST_CASE("an error of an inner group reaches all ranks of the outer one", "[decoder][spread]") {
  struct Alone final : Group {
    int rank() const override { return 0; }
    int size() const override { return 1; }
    void least(std::span<Index>) override {}
    void broadcast(std::span<std::byte>, int) override {}
    void sum(Context&, View) override {}
  };
  const std::vector<std::string> errors = ThreadRanks{2}.run([](Context&, Group& all) {
    together(all, [&] {
      Alone team;
      together(team, [&] {
        if (all.rank() == 1) throw Error{"it broke"};
      });
    });
  });
  CHECK(errors == std::vector<std::string>(2, "rank 1: rank 0: it broke"));
}

TEST_CASE("whatever one rank does, all end alike, and can go on", "[decoder][spread]") {
  const fs::path folder = checkpoint("odd-deepseek-v2");
  const auto with_decoder = [&](const std::function<void(Decoder&, bool odd)>& body) {
    const std::vector<std::string> errors = ThreadRanks{3}.run([&](Context& ctx, Group& group) {
      Decoder decoder{ctx, folder, {.type = Type::f32, .cache_tokens = 40, .group = &group}};
      body(decoder, group.rank() == 1);
    });
    CHECK(errors == std::vector(3, errors[0]));
    return errors[0];
  };
  const Lists prompt{{5, 6, 7}};
  CHECK_THAT(with_decoder([&](Decoder& d, bool odd) { generate(d, Lists{{odd ? 999 : 1}}); }),
             Says("rank 1: the id 999"));
  CHECK_THAT(with_decoder([&](Decoder& d, bool odd) { generate(d, Lists{{odd ? 2 : 1}}); }),
             Says("different arguments"));
  CHECK_THAT(with_decoder(
                 [&](Decoder& d, bool odd) { generate(d, prompt, {.max_new = odd ? 2 : 3, .ignore_end_ids = true}); }),
             Says("different calls"));

  std::atomic<Index> lengths = 0;
  CHECK(with_decoder([&](Decoder& d, bool odd) {
          Generation generation = kTwelve;
          generation.on_token = [&](Index, std::int32_t) {
            if (odd && d.length(0) == 5) throw std::logic_error{"a callback failed"};
          };
          try {
            generate(d, prompt, generation);
          } catch (const Error& error) {
            if (error.what() != std::string{"rank 1: a callback failed"}) throw;
            d.truncate(0, 0);
            generation.on_token = [&](Index, std::int32_t) { odd&& d.length(0) == 6 ? d.stop() : void(); };
            lengths += std::ssize(generate(d, prompt, generation)[0]);
          }
        }).empty());
  CHECK(lengths == 3 * 4);

  CHECK_THAT(ThreadRanks{3}.run([&](Context& ctx, Group& group) {
    const Decoder decoder{ctx, folder, {.memory_limits = {group.rank() == 2 ? 9 : 0}, .group = &group}};
  })[0],
             Says("rank 2: ") && Says("does not fit"));
}

}  // namespace ferry::test
