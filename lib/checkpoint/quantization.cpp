// Which tensors are quantised, and how, is told by their types and scales. So the lists of modules are not needed.
#include "lib/checkpoint/quantization.hpp"

#include <bit>

namespace ferry {
namespace {

constexpr Block kUsualBlock{128, 128};

std::optional<Block> read_block(const Settings& settings, const char* key) {
  constexpr Index kLongestSide = 1 << 24;
  const Json* block = settings.find(key);
  if (!block) return std::nullopt;
  const auto side = [&](int i) { return block->is_array() && block->size() == 2 ? integer_of((*block)[i]) : 0; };
  const Index rows = side(0).value_or(0), columns = side(1).value_or(0);
  if (rows < 1 || rows > kLongestSide || columns < 16 || columns > kLongestSide ||
      !std::has_single_bit(std::size_t(columns)))
    settings.reject(key, "rows and columns, the columns a power of two from 16 up");
  return Block{rows, columns};
}

// Most of Quark's algorithms only change the weights. These also need work on the activations.
void check_algorithms(const Settings& quark) {
  for (const Settings& algorithm : quark.objects("algo_config")) {
    if (algorithm.find("name") && *algorithm.find("name") == "svdquant")
      algorithm.reject("name", "an algorithm that only changes the weights");
    for (const char* key : {"online_r1_rotation", "r3", "r4"})
      if (algorithm.flag(key, false)) algorithm.reject(key, "false, as Ferry does not rotate activations");
    if (const auto online = algorithm.object("online_config");
        online && online->find("online_rotation_layers") && !online->find("online_rotation_layers")->empty())
      online->reject("online_rotation_layers", "none, as Ferry does not rotate activations");
  }
}

// A checkpoint has one size of FP8 block.
void read_common_block(const Settings& scheme, const char* key, std::optional<Block>& block) {
  const std::optional<Block> own = read_block(scheme, key);
  if (own && block && (own->rows != block->rows || own->columns != block->columns))
    scheme.reject(key, fmt::format("[{}, {}], as for the other modules", block->rows, block->columns));
  if (own) block = own;
}

// NVFP4 is a list of two stages.
void read_scheme(const std::optional<Settings>& scheme, std::optional<Block>& block) {
  if (!scheme) return;
  for (const Settings& stage : scheme->objects("weight"))
    if (stage.word("dtype", {"fp4", "fp8_e4m3", "bfloat16", "float16"}) == "fp8_e4m3")
      read_common_block(stage, "block_size", block);
}

Block read_quark(const Settings& quark) {
  check_algorithms(quark);
  std::optional<Block> block;
  read_scheme(quark.object("global_quant_config"), block);
  for (const char* key : {"layer_quant_config", "layer_type_quant_config"})
    for (const Settings& module : quark.members(key)) read_scheme(module, block);
  return block.value_or(kUsualBlock);
}

Block read_compressed_tensors(const Settings& settings) {
  settings.word("format", {"float-quantized", "naive-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
                           "mixed-precision", "pack-quantized"});
  settings.require_unset("transform_config", "none, as Ferry does not rotate activations");
  if (const auto sparsity = settings.object("sparsity_config")) sparsity->word("format", {"dense"});
  std::optional<Block> block;
  for (const Settings& group : settings.members("config_groups")) {
    const std::optional<Settings> weights = group.object("weights");
    if (!weights) continue;
    if (!weights->find("type") || weights->word("type", {"float", "int"}) == "int") {
      if (weights->integer("num_bits", 2, 8, 8) != 4) weights->reject("type", "float, or int with num_bits 4");
      if (weights->find("actorder") && *weights->find("actorder") != false)
        weights->word("actorder", {"weight", "static"});
    }
    if (!weights->flag("symmetric", true)) weights->reject("symmetric", "true");
    if (weights->integer("num_bits", 4, 8, 8) == 4) continue;
    weights->word("strategy", {"tensor", "channel", "block"});
    read_common_block(*weights, "block_structure", block);
  }
  return block.value_or(kUsualBlock);
}

}  // namespace

Block read_quantization(const Settings& quantization) {
  if (const auto own = quantization.object("ferry"); own && own->integer("format", 1, INT32_MAX) > kCheckpointFormat)
    own->reject("format", fmt::format("at most {}: a newer Ferry wrote this checkpoint", kCheckpointFormat));
  const std::string_view method =
      quantization.word("quant_method", {"fp8", "quark", "modelopt", "compressed-tensors", "mxfp4"});
  if (method == "quark") return read_quark(quantization);
  if (method == "compressed-tensors") return read_compressed_tensors(quantization);
  if (method == "modelopt")
    quantization.word("quant_algo", {"NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO",
                                     "fp8_pb_wo", "MIXED_PRECISION"});
  return read_block(quantization, "weight_block_size").value_or(kUsualBlock);
}

}  // namespace ferry
