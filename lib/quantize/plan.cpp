#include "lib/quantize/plan.hpp"

#include <algorithm>
#include <charconv>

#include "offload/files/file.hpp"
#include "offload/integers.hpp"
#include "offload/text.hpp"

namespace ferry::quantizer {
namespace {

using Names = std::initializer_list<std::string_view>;

bool ends_with_any(std::string_view name, Names endings) {
  return std::any_of(endings.begin(), endings.end(), [&](std::string_view end) { return name.ends_with(end); });
}

bool has_part(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

// The number that follows `lead` in a name, or -1.
Index number_after(std::string_view name, std::string_view lead) {
  const auto at = name.find(lead);
  Index number = -1;
  if (at != std::string_view::npos) std::from_chars(name.data() + at + lead.size(), name.data() + name.size(), number);
  return std::max<Index>(number, -1);
}

Index layer_of(std::string_view name) { return name.starts_with("model.layers.") ? number_after(name, "layers.") : -1; }

Kind kind_of(std::string_view name, const Config& config) {
  const Index layer = layer_of(name);
  if (layer >= std::ssize(config.layers)) return Kind::mtp;
  if (layer < 0) return name == "model.embed_tokens.weight" || name == "lm_head.weight" ? Kind::embedding : Kind::other;
  if (has_part(name, "norm.")) return Kind::other;
  if (has_part(name, ".mlp.experts.") && config.layers[layer].has_experts) {
    if (ends_with_any(name, {".gate_proj.weight", "experts.gate_up_proj"})) return Kind::expert_gate;
    if (name.ends_with(".up_proj.weight")) return Kind::expert_up;
    return ends_with_any(name, {".down_proj.weight", "experts.down_proj"}) ? Kind::expert_down : Kind::other;
  }
  if (has_part(name, ".mlp.shared_experts.")) return Kind::shared;
  if (has_part(name, ".mlp.gate.")) return Kind::router;
  if (has_part(name, ".mlp.")) return Kind::dense;
  if (has_part(name, ".indexer.")) return Kind::indexer;
  return has_part(name, ".self_attn.") ? Kind::attention : Kind::other;
}

bool is_stacked(const Item& item) {
  return item.shape.size() == 3 && ends_with_any(item.name, {"experts.gate_up_proj", "experts.down_proj"});
}

// The matrices that published FP8 checkpoints of these models have in FP8.
bool takes_fp8(const Item& item) {
  if (is_stacked(item)) return true;
  return item.shape.size() == 2 && layer_of(item.name) >= 0 &&
         ends_with_any(item.name, {"_proj.weight", "_proj_with_mqa.weight", ".wq_b.weight", ".wk.weight"}) &&
         !ends_with_any(item.name, {".weights_proj.weight", ".eh_proj.weight"});
}

bool is_scale_of_a_weight(const std::string& name, const TensorIndex& tensors) {
  for (const std::string_view ending : {"_scale", "_scale_inv", "_scale_2", "_global_scale"})
    if (name.ends_with(ending) && tensors.find(name.substr(0, name.size() - ending.size()))) return true;
  return false;
}

// The tensor, kept as it is.
Item describe_tensor(const Tensor& tensor, const Config& config, const TensorIndex& tensors) {
  Item item{tensor.name, tensor.shape, kind_of(tensor.name, config), Action::copy, {&tensor, 0, 0}};
  const bool fp4 = tensor.type == Type::e2m1x2;
  const bool scaled = tensors.find(tensor.name + "_scale") || tensors.find(tensor.name + "_scale_inv");
  if (tensor.bytes == 0) return item;
  if (is_wide(tensor.type) && !is_stacked(item)) {
    const Index columns = tensor.shape.empty() ? 1 : tensor.shape.back();
    item.source = {&tensor, columns, tensor.bytes / size_of(*tensor.type) / columns};
  } else if (is_wide(tensor.type) ||
             (scaled && (fp4 || is_fp8(tensor.type)) && (tensor.shape.size() == 2 || tensor.shape.size() == 3))) {
    item.shape.back() *= fp4 ? 2 : 1;
    item.source = find_rows(tensors, config.fp8_block, tensor.name, item.shape);
    item.matrices = item.shape.size() == 3 ? item.shape[0] : 1;
  } else if (scaled) {
    fail("{}: tensor {} is {} {} with scales, which Ferry cannot read", tensor.file.string(), excerpt(tensor.name),
         excerpt(tensor.dtype), excerpt(describe(tensor.shape)));
  } else {
    return item;
  }
  item.action = Action::keep;
  return item;
}

// Other engines read a tensor for each expert.
void unstack(const Item& stack, std::vector<Item>& items) {
  const bool fused = stack.name.ends_with("gate_up_proj");
  const std::string prefix = stack.name.substr(0, stack.name.rfind('.'));
  const Index rows = stack.shape[1] / (fused ? 2 : 1);
  for (Index e = 0; e < stack.matrices; ++e)
    for (int half = 0; half <= int(fused); ++half) {
      Item& item = items.emplace_back(stack);
      item.name = fmt::format("{}.{}.{}_proj.weight", prefix, e, !fused ? "down" : half ? "up" : "gate");
      item.shape = {rows, stack.shape[2]};
      if (half && stack.kind == Kind::expert_gate) item.kind = Kind::expert_up;
      item.source = stack.source.part(half * rows, rows);
      item.source.matrix = item.expert = e;
      item.matrices = 1;
    }
}

// A stray tensor may be named like an expert's, though the model has no such expert.
bool is_routed(const Item& item, const Config& config) {
  if (item.kind > Kind::expert_down || item.action == Action::copy) return false;
  const Index inner = config.expert_inner, hidden = config.hidden;
  const bool down = item.kind == Kind::expert_down;
  if (is_stacked(item))
    return item.shape == std::vector{config.experts, down ? hidden : 2 * inner, down ? inner : hidden};
  return item.expert >= 0 && item.expert < config.experts &&
         item.shape == std::vector{down ? hidden : inner, down ? inner : hidden};
}

}  // namespace

Encoding Item::encoding() const {
  if (action == Action::keep) return source.encoding;
  return action == Action::to_mxfp4 ? Encoding::mxfp4 : action == Action::to_fp8 ? Encoding::fp8 : Encoding::wide;
}

// One scale for a whole matrix is repeated for each block.
Block Item::block(Block usual) const {
  if (encoding() == Encoding::mxfp4) return {1, 32};
  return action == Action::keep && source.block.rows != kWhole ? source.block : usual;
}

std::vector<Tensor> Item::outputs(Block usual) const {
  const Tensor& original = *source.values;
  const auto tensor = [](std::string name, const char* dtype, Index bytes, std::vector<Index> shape) {
    for (const Index extent : shape) bytes *= extent;
    return Tensor{.name = std::move(name), .dtype = dtype, .shape = std::move(shape), .bytes = bytes};
  };
  std::vector<Tensor> all{{.name = name, .dtype = original.dtype, .shape = original.shape, .bytes = original.bytes}};
  if (action == Action::to_mxfp4) all[0] = tensor(name, "U8", 1, {shape[0], shape[1] / 2});
  if (action == Action::to_fp8) all[0] = tensor(name, "F8_E4M3", 1, shape);
  if (action == Action::to_bf16) all[0] = tensor(name, "BF16", 2, shape);
  if (encoding() == Encoding::wide) return all;

  const Block sides = block(usual);
  std::vector<Index> blocks = shape;
  blocks.end()[-2] = ceil_div(shape.end()[-2], sides.rows);
  blocks.back() = ceil_div(shape.back(), sides.columns);
  if (sides.columns == kWhole) blocks.pop_back();
  const bool fp8 = encoding() == Encoding::fp8;
  all.push_back(tensor(name + "_scale", fp8 ? "F32" : "U8", fp8 ? 4 : 1, blocks));
  return all;
}

Index Item::source_bytes() const {
  if (action == Action::copy) return source.values->bytes;
  const Index own = matrices * source.rows * source.row_bytes();
  return own + (source.scales ? Index(double(source.scales->bytes) * double(own) / double(source.values->bytes)) : 0);
}

Plan make_plan(const Config& config, const TensorIndex& tensors, bool rest_fp8, bool wide_mlps) {
  Plan plan;
  const bool divisible = config.hidden % 32 == 0 && config.expert_inner % 32 == 0;
  std::map<Index, std::vector<Item>> layers;
  Index dropped = 0, widened = 0, already = 0, twice = 0;
  for (const auto& [name, tensor] : tensors.all()) {
    if (is_scale_of_a_weight(name, tensors)) continue;
    if (is_scale_of_activations(name)) {
      ++dropped;
      continue;
    }
    Item item = describe_tensor(tensor, config, tensors);
    item.expert = number_after(name, ".mlp.experts.");
    const Encoding from = item.source.encoding;
    const bool routed = is_routed(item, config);
    if (item.action == Action::copy || from == Encoding::mxfp4) {
      already += routed;
    } else if (routed && divisible) {
      item.action = Action::to_mxfp4;
      twice += from == Encoding::nvfp4;
      plan.last_quantized_layer = std::max(plan.last_quantized_layer, layer_of(name));
    } else if (wide_mlps && has_part(name, ".mlp.") && !routed) {
      if (from != Encoding::wide) item.action = Action::to_bf16;
    } else if (rest_fp8 && from != Encoding::fp8 && takes_fp8(item)) {
      item.action = Action::to_fp8;
    } else if (from == Encoding::nvfp4) {
      item.action = Action::to_bf16;
      ++widened;
    }
    std::vector<Item>& items = layers[layer_of(name)];
    if (is_stacked(item) && item.action != Action::keep && item.action != Action::copy) {
      unstack(item, items);
    } else {
      items.push_back(std::move(item));
    }
  }
  for (auto& [layer, items] : layers)
    plan.shards.push_back({fmt::format("model-{:05}-of-{:05}.safetensors", plan.shards.size() + 1, layers.size()),
                           layer, std::move(items)});

  const auto notice = [&](bool applies, std::string text) {
    if (applies) plan.notices.push_back(std::move(text));
  };
  notice(config.experts == 0, "the model has no routed experts, so nothing becomes MXFP4");
  notice(config.experts > 0 && !divisible,
         fmt::format("the experts are {}, since MXFP4 needs widths that are multiples of 32, and theirs are {} and {}",
                     rest_fp8 ? "FP8 like the rest" : "left as they are", config.hidden, config.expert_inner));
  notice(already > 0, fmt::format("{} tensors of experts are MXFP4 already, and are kept", already));
  notice(twice > 0, "the experts are NVFP4, so they are rounded to 4 bits a second time; a wider source is better");
  notice(widened > 0, fmt::format("{} NVFP4 tensors become bf16, as the output cannot mix them with MXFP4", widened));
  notice(dropped > 0, fmt::format("{} fixed scales of activations and caches are left out", dropped));
  return plan;
}

}  // namespace ferry::quantizer
