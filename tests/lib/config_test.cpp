#include "lib/model/config.hpp"

#include <cmath>

#include "lib/checkpoint/json.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace ferry::test {
namespace {

// A stored config with the keys of `changes` set. A key whose value is "gone" is removed.
Config changed(const std::string& name, const std::string& changes = "{}") {
  Json json = Json::parse(read_file(checkpoint(name) / "config.json"));
  const Json parsed = Json::parse(changes);
  for (const auto& [key, value] : parsed.items()) {
    json[key] = value;
    if (value == "gone") json.erase(key);
  }
  return parse_config(json.dump(), "config.json");
}

// A letter a layer: Dense or Sparse, or Full or Shared.
std::string letters(const Config& config, bool indexers) {
  std::string text;
  for (const LayerConfig& layer : config.layers)
    text += indexers ? (layer.find<LatentAttentionConfig>()->own_indexer ? 'F' : 'S')
                     : (layer.find<RoutedExpertsConfig>() ? 'S' : 'D');
  return text;
}

LatentAttentionConfig attention_of(const Config& config) { return *config.find<LatentAttentionConfig>(); }
RoutedExpertsConfig experts_of(const Config& config) { return *config.find<RoutedExpertsConfig>(); }

}  // namespace

TEST_CASE("YaRN is read in the old spelling and the new", "[config]") {
  const std::string old = R"({"rope_parameters": "gone", "rope_theta": 10000, "rope_scaling": {"type": "yarn",
      "factor": 40, "original_max_position_embeddings": 4096, "mscale": 1.0, "mscale_all_dim": 1.0},
      "qk_nope_head_dim": 128})";
  for (const Config& config : {changed("deepseek-v32", old), changed("deepseek-v32", R"({"qk_nope_head_dim": 128})")}) {
    const RopeConfig rope = attention_of(config).rope;
    CHECK(rope.theta == 10000);
    CHECK((rope.yarn && rope.yarn->factor == 40 && rope.yarn->original_length == 4096 && rope.yarn->beta_fast == 32));
    CHECK(rope.magnitude == 1);
    CHECK(std::abs(attention_of(config).softmax_scale - 0.13523378) < 1e-8);
  }
  const RopeConfig both =
      attention_of(changed("glm-dsa", R"({"rope_scaling": {"rope_type": "yarn", "factor": 4}})")).rope;
  CHECK((both.yarn && both.yarn->factor == 4 && both.theta == 1e6));
  for (const char* none : {"null", R"({"type": "default"})", R"({"rope_type": null})", "{}"}) {
    const Config config = changed(
        "deepseek-v32", std::string{R"({"rope_parameters": "gone", "rope_theta": 5e4, "rope_scaling": )"} + none + "}");
    CHECK((!attention_of(config).rope.yarn && attention_of(config).rope.theta == 5e4));
  }
}

TEST_CASE("shared indexers come from the list, else the pattern, else the rule", "[config]") {
  CHECK(letters(changed("glm-dsa-shared", R"({"index_topk_pattern": "FSFSFSFS"})"), true) == "FFFSSSFS");
  CHECK(letters(changed("glm-dsa-shared", R"({"indexer_types": null, "index_topk_pattern": "FSFSFSFSF"})"), true) ==
        "FSFSFSFS");
  CHECK(letters(changed("glm-dsa-shared", R"({"indexer_types": "gone"})"), true) == "FFFSSSFS");
  CHECK(letters(changed("glm-dsa-shared", R"({"indexer_types": "gone", "index_skip_topk_offset": "gone"})"), true) ==
        "FFSSSFSS");
  CHECK(letters(changed("glm-dsa-shared", R"({"indexer_types": "gone", "index_topk_freq": "gone"})"), true) ==
        "FFFFFFFF");
}

TEST_CASE("dense layers come from the list, else the count", "[config]") {
  CHECK(letters(changed("glm-dsa", R"({"first_k_dense_replace": 2})"), false) == "DSS");
  CHECK(letters(changed("glm-dsa", R"({"first_k_dense_replace": 2, "mlp_layer_types": "gone"})"), false) == "DDS");
  CHECK(letters(changed("odd-glm4-moe-lite", R"({"first_k_dense_replace": "gone", "mlp_layer_types": "gone"})"),
                false) == "DSS");
}

TEST_CASE("the model type decides what a config leaves out", "[config]") {
  const auto glm = attention_of(
      changed("glm-dsa", R"({"rope_interleave": "gone", "indexer_rope_interleave": "gone", "head_dim": 192})"));
  CHECK((glm.rope.pairing == Pairing::interleaved && glm.indexer.pairing == Pairing::interleaved &&
         glm.rope.width == 64));
  CHECK(attention_of(changed("deepseek-v32")).indexer.pairing == Pairing::half_split);
  CHECK(attention_of(changed("deepseek-v32", R"({"indexer_rope_interleave": true})")).indexer.pairing ==
        Pairing::interleaved);
  CHECK(experts_of(changed("odd-glm4-moe-lite")).routing.scoring == Scoring::sigmoid);
  const Config v2 = changed("odd-deepseek-v2", R"({"topk_method": "greedy", "norm_topk_prob": true})");
  const Routing routing = experts_of(v2).routing;
  CHECK((routing.scoring == Scoring::softmax && routing.groups == 1 && !routing.normalize));
  CHECK(attention_of(v2).query_rank == 0);
  for (const std::string key : {"num_local_experts", "num_experts"})
    CHECK(experts_of(changed("glm-dsa", R"({"n_routed_experts": "gone", ")" + key + R"(": 24.0})")).count == 24);
}

TEST_CASE("end ids are one, a list or none, from both files", "[config]") {
  CHECK(changed("glm-dsa", R"({"eos_token_id": [9, 3]})").end_ids == std::vector{3, 9});
  CHECK(changed("glm-dsa", R"({"eos_token_id": null})").end_ids.empty());
  const TemporaryFolder folder;
  folder.write("config.json", read_file(checkpoint("glm-dsa") / "config.json"));
  folder.write("generation_config.json", R"({"eos_token_id": [7, 1]})");
  CHECK(read_config(folder.path).end_ids == std::vector{1, 7});
}

TEST_CASE("a config that cannot be run is an error that names the key", "[config]") {
  const auto [changes, message] = GENERATE(table<std::string, std::string>({
      {R"({"model_type": "llama9"})", "model_type is \"llama9\"; expected one of glm_moe_dsa"},
      {R"({"hidden_size": "gone"})", "hidden_size is missing"},
      {R"({"hidden_size": "64"})", "hidden_size is \"64\"; expected an integer"},
      {R"({"vocab_size": 18446744073709551615})", "vocab_size is 18446744073709551615"},
      {R"({"num_hidden_layers": 4})", "_types is"},
      {R"({"indexer_types": ["shared", "full", "full"]})", "the first layer has an indexer"},
      {R"({"qk_rope_head_dim": 63})", "qk_rope_head_dim is 63"},
      {R"({"n_group": 3})", "n_group is 3; expected a divisor of the 16 experts"},
      {R"({"num_experts_per_tok": 17})", "num_experts_per_tok is 17"},
      {R"({"rms_norm_eps": 0})", "rms_norm_eps is 0"},
      {R"({"attention_bias": true})", "attention_bias is true"},
      {R"({"hidden_act": "gelu"})", "hidden_act is \"gelu\""},
      {R"({"eos_token_id": "</s>"})", "eos_token_id is"},
      {R"({"rope_parameters": {"rope_type": "llama3"}})", "rope_parameters: rope_type is \"llama3\""},
      {R"({"quantization_config": {"quant_method": "awq"}})", "quant_method is \"awq\"; expected fp8"},
      {R"({"quantization_config": {"weight_block_size": [128]}})", "weight_block_size is [128]"},
  }));
  CHECK_THROWS_WITH(changed("glm-dsa", changes), Says("config.json: ") && Says(message));
}

TEST_CASE("JSON is limited in depth, values and size, and may hold Python's numbers", "[config]") {
  const auto nested = [](Index depth) {
    return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  CHECK(parse_json_object(nested(kMaxJsonDepth), "f").contains("a"));
  CHECK_THROWS_WITH(parse_json_object(nested(kMaxJsonDepth + 1), "f"), Says("nested deeper than the limit of 64"));
  std::string many = "{\"a\":[0";
  while (many.size() < 2 * kMaxJsonValues + 9) many += ",0";
  CHECK_THROWS_WITH(parse_json_object(many + "]}", "f"), Says("more values than the limit"));
  CHECK_THROWS_WITH(parse_json_object("[1]", "f"), Says("expected an object"));
  CHECK_THROWS_WITH(parse_json_object("{\"a\":\n1,}", "f"), Says("f: not valid JSON") && Says("line 2"));
  CHECK(parse_json_object(R"({"a": [NaN, -Infinity], "b": "\"[[NaN\\"})", "f") ==
        Json::parse(R"({"a": [{"__float__": "NaN"}, {"__float__": "-Infinity"}], "b": "\"[[NaN\\"})"));
  const TemporaryFolder folder;
  fs::resize_file(folder.write("config.json", "{}"), kMaxJsonBytes + 1);
  CHECK_THROWS_WITH(read_config(folder.path), Says("more than the limit of 100000000"));
}

}  // namespace ferry::test
