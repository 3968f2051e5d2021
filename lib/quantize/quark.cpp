#include "lib/quantize/quark.hpp"

#include <set>

namespace ferry::quantizer {
namespace {

// Quark's reader requires several of these keys even where they are null.
Json tensor_scheme(const char* dtype, const char* scheme, const char* observer, bool dynamic, const Json& particular) {
  Json all{{"dtype", dtype},          {"qscheme", scheme},           {"observer_cls", observer},
           {"is_dynamic", dynamic},   {"ch_axis", nullptr},          {"group_size", nullptr},
           {"symmetric", true},       {"round_method", "half_even"}, {"scale_type", "float"},
           {"is_scale_quant", false}, {"mx_element_dtype", nullptr}};
  all.update(particular);
  return all;
}

Json module_scheme(const Json& weight, const Json& input) {
  return {{"weight", weight},
          {"input_tensors", input},
          {"output_tensors", nullptr},
          {"bias", nullptr},
          {"target_device", nullptr}};
}

// As in AMD's checkpoints, the inputs are MXFP4 too: SGLang takes no other. The mode concerns only their scales.
Json mxfp4_scheme() {
  const Json mx{{"ch_axis", -1},
                {"group_size", 32},
                {"symmetric", nullptr},
                {"scale_format", "e8m0"},
                {"scale_calculation_mode", "even"}};
  return module_scheme(tensor_scheme("fp4", "per_group", "PerBlockMXObserver", false, mx),
                       tensor_scheme("fp4", "per_group", "PerBlockMXObserver", true, mx));
}

Json fp8_scheme(Block block) {
  if (block.columns == kWhole)
    return module_scheme(tensor_scheme("fp8_e4m3", "per_channel", "PerChannelMinMaxObserver", false, {{"ch_axis", 0}}),
                         tensor_scheme("fp8_e4m3", "per_channel", "PerChannelMinMaxObserver", true, {{"ch_axis", 1}}));
  return module_scheme(tensor_scheme("fp8_e4m3", "per_block", "PerBlock2DMinMaxObserver", false,
                                     {{"block_size", {block.rows, block.columns}}, {"scale_type", "float32"}}),
                       tensor_scheme("fp8_e4m3", "per_group", "PerGroupMinMaxObserver", true,
                                     {{"ch_axis", -1}, {"group_size", block.columns}}));
}

// Exact names, since Quark reads patterns as globs and vLLM as regular expressions. Engines that hold a layer's
// experts as one module look for its name.
std::vector<std::string> modules_of(const Item& item) {
  constexpr std::string_view kWeight = ".weight", kExperts = ".experts.";
  std::vector<std::string> modules;
  if (item.shape.size() == 2 && item.name.ends_with(kWeight))
    modules.push_back(item.name.substr(0, item.name.size() - kWeight.size()));
  if (const auto at = item.name.find(kExperts); at != std::string::npos && item.shape.size() > 1)
    modules.push_back(item.name.substr(0, at + kExperts.size() - 1));
  return modules;
}

}  // namespace

std::string quark_config_text(const std::filesystem::path& source, const Plan& plan, Block fp8_block, const Json& own) {
  std::set<std::string> wide{"lm_head"}, quantized;
  Json overrides = Json::object();
  for (const Shard& shard : plan.shards)
    for (const Item& item : shard.items)
      for (const std::string& module : modules_of(item)) {
        (item.encoding() == Encoding::wide ? wide : quantized).insert(module);
        if (item.encoding() == Encoding::fp8) overrides[module] = fp8_scheme(item.block(fp8_block));
      }
  for (const std::string& module : quantized) wide.erase(module);

  const std::filesystem::path path = source / "config.json";
  Json config = parse_json_object(read_json_text(path), path.string());
  if (config.contains("text_config") && config["text_config"].is_object())
    config["text_config"].erase("quantization_config");
  config["quantization_config"] = {{"quant_method", "quark"},
                                   {"quant_mode", "eager_mode"},
                                   {"global_quant_config", mxfp4_scheme()},
                                   {"layer_quant_config", overrides},
                                   {"layer_type_quant_config", Json::object()},
                                   {"kv_cache_quant_config", Json::object()},
                                   {"exclude", wide},
                                   {"algo_config", nullptr},
                                   {"softmax_quant_spec", nullptr},
                                   {"export",
                                    {{"kv_cache_group", Json::array()},
                                     {"min_kv_scale", 0.0},
                                     {"pack_method", "reorder"},
                                     {"weight_format", "real_quantized"},
                                     {"weight_merge_groups", nullptr}}}};
  config["quantization_config"].update(own);
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string index_text(const Plan& plan, Block fp8_block) {
  Json files = Json::object();
  Index bytes = 0;
  for (const Shard& shard : plan.shards)
    for (const Item& item : shard.items)
      for (const Tensor& tensor : item.outputs(fp8_block)) {
        files[tensor.name] = shard.file;
        bytes += tensor.bytes;
      }
  return Json{{"metadata", {{"total_size", bytes}}}, {"weight_map", files}}.dump(2) + "\n";
}

}  // namespace ferry::quantizer
