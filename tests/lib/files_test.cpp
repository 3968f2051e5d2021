// The safetensors and .npy readers, and any bytes at all.
#include <sys/stat.h>

#include <random>

#include "lib/checkpoint/npy.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "tests/fuzz/properties.hpp"

namespace ferry::test {
namespace {

constexpr const char* kHeader = R"({"__metadata__": {"format": "pt"}, "a": {"dtype": "BF16", "shape": [2, 3],
    "data_offsets": [1, 13]}, "s": {"dtype": "F32", "shape": [], "data_offsets": [13, 17]},
    "other": {"dtype": "BOOL", "shape": [3], "data_offsets": [17, 20]}}   )";

// A few changes to bytes, or to whole numbers.
std::string mutated(std::string text, std::mt19937& random) {
  const std::string words[] = {"0",    "-1", "7",  "2147483648", "9223372036854775807", "1e400", "0.5",
                               "null", "[]", "{}", "\""};
  for (unsigned changes = 1 + random() % 3; changes > 0 && !text.empty(); --changes) {
    const std::size_t at = random() % text.size(), digit = text.find_first_of("0123456789", at);
    if (const unsigned kind = random() % 8; kind == 0) {
      text[at] = char(random());
    } else if (kind == 1) {
      text.erase(at, random() % 40);
    } else if (digit != std::string::npos) {
      text.replace(digit, text.find_first_not_of("0123456789", digit) - digit, words[random() % std::size(words)]);
    }
  }
  return text;
}

}  // namespace

TEST_CASE("a header gives tensors at any offset, scalars, and types that are not used", "[files]") {
  const TemporaryFolder folder;
  folder.write("model.safetensors", safetensors(kHeader, 20));
  const TensorIndex tensors{folder.path};
  CHECK(tensors.at("a").shape == std::vector<Index>{2, 3});
  CHECK(tensors.at("a").offset == Index(8 + std::string{kHeader}.size() + 1));
  CHECK((tensors.at("s").type == Type::f32 && tensors.at("s").shape.empty() && !tensors.at("other").type));
  CHECK_THROWS_WITH(tensors.at("__metadata__"), Says("tensor __metadata__ is missing"));
}

TEST_CASE("a damaged safetensors file is an error that names it", "[files]") {
  const auto entry = [](const std::string& rest) { return safetensors(R"({"t": {"dtype": "F32", )" + rest + "}}", 8); };
  const auto [bytes, message] = GENERATE_COPY(table<std::string, std::string>({
      {"", "truncated"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"},
      {std::string(16, '\xFF'), "header is too long"},
      {safetensors(kHeader, 0).substr(0, 50), "header is too long"},
      {safetensors(kHeader, 19), "points outside the file: tensor other"},
      {safetensors("{\"t\": ", 0), "not valid JSON"},
      {safetensors("{\"t\": 3}", 0), "the entry of tensor t"},
      {entry(R"("shape": [2], "data_offsets": [8, 0])"), "two rising data_offsets"},
      {entry(R"("shape": [-2], "data_offsets": [0, 8])"), "needs a dtype, a shape"},
      {entry(R"("shape": [3], "data_offsets": [0, 8])"), "wrong for F32 of shape [3]"},
      {entry(R"("shape": [4611686018427387906], "data_offsets": [0, 8])"), "wrong for F32"},
      {entry(R"("shape": [2], "data_offsets": [9223372036854775799, 9223372036854775807])"), "points outside"},
  }));
  const TemporaryFolder folder;
  CHECK_THROWS_WITH(read_safetensors_header(folder.write("w.safetensors", bytes)),
                    Says("w.safetensors: ") && Says(message));
}

TEST_CASE("an index may name only files of its folder, whose headers say what there is", "[files]") {
  const TemporaryFolder folder;
  folder.write("one", safetensors(kHeader, 20));
  fs::create_symlink("nowhere", folder.path / "broken");
  REQUIRE(mkfifo((folder.path / "pipe").c_str(), 0600) == 0);
  const auto open = [&](const std::string& map) {
    folder.write("model.safetensors.index.json", R"({"weight_map": )" + map + "}");
    return TensorIndex{folder.path};
  };
  CHECK(open(R"({"a": "one"})").find("a"));
  CHECK(open(R"({"b": "one"})").find("a"));
  CHECK_THROWS_WITH(open(R"({"b": "one"})").at("b"), Says("tensor b"));
  CHECK_THROWS_WITH(open(R"({"a": "two"})"), Says("two: No such file"));
  CHECK_THROWS_WITH(open(R"({"a": "broken"})"), Says("broken: a symbolic link to nothing"));
  CHECK_THROWS_WITH(open(R"({"a": "pipe"})"), Says("pipe: not a regular file"));
  CHECK_THROWS_WITH(open(R"({"a": "../one"})"), Says("expected a file within the folder"));
  CHECK_THROWS_WITH(open("[]"), Says("no weight_map"));
}

TEST_CASE("any change to a config or a header gives an error or something sound", "[files][property]") {
  std::mt19937 random{2026};
  const std::string configs[] = {read_file(checkpoint("glm-dsa-shared") / "config.json"),
                                 read_file(checkpoint("deepseek-v3-fp8") / "config.json")};
  int good_configs = 0, good_headers = 0;
  constexpr int kRounds = 1500;
  for (int round = 0; round < kRounds; ++round) {
    good_configs += config_is_sound(mutated(configs[round % 2], random));
    good_headers += safetensors_is_sound(round % 4 ? safetensors(mutated(kHeader, random), 20)
                                                   : mutated(safetensors(kHeader, 20), random));
  }
  // Both outcomes must occur for the test to mean anything.
  CHECK((good_configs > 10 && good_configs < kRounds - 10 && good_headers > 10 && good_headers < kRounds - 10));
}

TEST_CASE("a GGUF file with a damaged header is refused, or is safe to use", "[files][gguf]") {
  const std::string whole = read_file(checkpoint("gguf-q4-k-m") / "model.gguf");
  std::mt19937 random{3};
  int good = 0;
  for (int round = 0; round < 600; ++round) {
    std::string bytes = whole;
    bytes[random() % 1800] = char(round % 2 ? random() : random() % 4);
    good += gguf_is_sound(bytes);
  }
  CHECK((good > 10 && good < 590));
}

TEST_CASE("a .npy file appears whole or not at all", "[files]") {
  const TemporaryFolder folder;
  const fs::path path = folder.write("x.npy", "");
  const std::vector<float> row{1, -2, 3};
  NpyWriter{path, 2, 3}.append(row);
  CHECK(read_file(path).empty());
  CHECK(std::distance(fs::directory_iterator{folder.path}, {}) == 1);
  CHECK_THROWS_WITH(NpyReader{folder.write("y.npy", "some other text")}, Says("not a .npy file"));

  NpyWriter writer{path, 1, 3};
  writer.append(row);
  writer.finish();
  std::vector<float> back(3);
  NpyReader{path}.read_row(0, back);
  CHECK(back == row);
  fs::resize_file(path, file_size(path) - 1);
  CHECK_THROWS_WITH(NpyReader{path}, Says("truncated"));
}

}  // namespace ferry::test
