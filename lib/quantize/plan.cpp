#include "lib/quantize/plan.hpp"

#include <algorithm>
#include <charconv>

#include "offload/files/file.hpp"
#include "offload/integers.hpp"
#include "offload/text.hpp"

namespace ferry::quantizer {
namespace {

// Or -1.
Index layer_of(std::string_view name) {
  constexpr std::string_view kLead = "model.layers.";
  Index number = -1;
  if (name.starts_with(kLead)) std::from_chars(name.data() + kLead.size(), name.data() + name.size(), number);
  return std::max<Index>(number, -1);
}

bool is_scale_of_a_weight(const std::string& name, const TensorIndex& tensors) {
  if (name.ends_with("_scales") && tensors.find(name.substr(0, name.rfind('_')) + "_blocks")) return true;
  for (const std::string_view ending : {"_scale", "_scale_inv", "_scale_2", "_global_scale", "_shape"})
    if (name.ends_with(ending) && tensors.find(name.substr(0, name.size() - ending.size()))) return true;
  return false;
}

// The tensor, kept as it is.
Item describe_tensor(const Tensor& tensor, const Config& config, const TensorIndex& tensors) {
  Item item{tensor.name, tensor.shape, Component::other, Action::copy, {&tensor, 0, 0}};
  const Index packed = tensor.type == Type::e2m1x2 ? 2 : tensor.type == Type::i32 ? 8 : 1;
  const bool scaled = tensors.find(tensor.name + "_scale") || tensors.find(tensor.name + "_scale_inv");
  if (tensor.bytes == 0) return item;
  if (is_wide(tensor.type)) {
    const Index columns = tensor.shape.empty() ? 1 : tensor.shape.back();
    item.source = {&tensor, columns, tensor.bytes / size_of(*tensor.type) / columns};
  } else if (scaled && (packed > 1 || is_fp8(tensor.type)) && (tensor.shape.size() == 2 || tensor.shape.size() == 3)) {
    item.shape.back() *= packed;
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
void unstack(const Item& stack, std::span<const internal::ExpertMatrix> matrices, std::vector<Item>& items) {
  for (const auto& [name, rows, part, expert] : matrices)
    items.push_back({name,
                     {rows.rows, rows.columns},
                     stack.part == Component::mtp ? Component::mtp : part,
                     stack.action,
                     rows,
                     1,
                     expert});
}

bool is_of_an_mlp(Role role) { return role.part <= Component::dense || role.part == Component::router; }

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
  if (encoding() == Encoding::mxfp4 && shape.size() == 2) all[0] = tensor(name, "U8", 1, {shape[0], shape[1] / 2});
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
  const internal::Inventory inventory = internal::take_inventory(config, tensors);
  const auto* experts = config.find<RoutedExpertsConfig>();
  const bool divisible = experts && config.hidden % 32 == 0 && experts->inner % 32 == 0;
  std::map<Index, std::vector<Item>> layers;
  Index dropped = 0, widened = 0, already = 0, twice = 0;
  for (const auto& [name, tensor] : tensors.all()) {
    if (is_scale_of_a_weight(name, tensors)) continue;
    if (is_scale_of_activations(name)) {
      ++dropped;
      continue;
    }
    Item item = describe_tensor(tensor, config, tensors);
    const auto found = inventory.roles.find(&tensor);
    const Role role = found == inventory.roles.end() ? Role{} : found->second;
    const auto matrices = inventory.experts.find(&tensor);
    const bool in_blocks = matrices != inventory.experts.end() && name.ends_with("_blocks");
    if (in_blocks) item.source = matrices->second[0].rows, item.action = Action::keep;
    const bool in_mtp = layer_of(name) >= std::ssize(config.layers);
    item.part = in_mtp ? Component::mtp : role.form == Form::gain ? Component::other : role.part;
    const Encoding from = item.source.encoding;
    const bool routed = matrices != inventory.experts.end() && !in_mtp;
    if (item.action == Action::copy || from == Encoding::mxfp4) {
      already += routed;
    } else if (routed && divisible) {
      item.action = Action::to_mxfp4;
      twice += item.source.needs_widening();
      plan.last_quantized_layer = std::max(plan.last_quantized_layer, layer_of(name));
    } else if (wide_mlps && is_of_an_mlp(role) && !routed) {
      if (from != Encoding::wide) item.action = Action::to_bf16;
    } else if (rest_fp8 && from != Encoding::fp8 && role.form == Form::matrix) {
      item.action = Action::to_fp8;
    } else if (item.source.needs_widening()) {
      item.action = Action::to_bf16;
      ++widened;
    }
    std::vector<Item>& items = layers[layer_of(name)];
    if (in_blocks ||
        (matrices != inventory.experts.end() && item.action != Action::keep && item.action != Action::copy)) {
      unstack(item, matrices->second, items);
    } else {
      items.push_back(std::move(item));
    }
  }
  for (auto& [layer, items] : layers) {
    for (Item& item : items) item.name = tensors.published_name(item.name);
    plan.shards.push_back({fmt::format("model-{:05}-of-{:05}.safetensors", plan.shards.size() + 1, layers.size()),
                           layer, std::move(items)});
  }

  const auto notice = [&](bool applies, std::string text) {
    if (applies) plan.notices.push_back(std::move(text));
  };
  notice(!experts, "the model has no routed experts, so nothing becomes MXFP4");
  notice(experts && !divisible,
         fmt::format("the experts are {}, since MXFP4 needs widths that are multiples of 32, and theirs are {} and {}",
                     rest_fp8 ? "FP8 like the rest" : "left as they are", config.hidden, experts ? experts->inner : 0));
  notice(already > 0, fmt::format("{} tensors of experts are MXFP4 already, and are kept", already));
  notice(twice > 0,
         "the experts are NVFP4 or INT4, so they are rounded to 4 bits a second time; a wider source is better");
  notice(widened > 0,
         fmt::format("{} NVFP4 or INT4 tensors become bf16, as the output cannot mix them with MXFP4", widened));
  notice(dropped > 0, fmt::format("{} fixed scales of activations and caches are left out", dropped));
  return plan;
}

}  // namespace ferry::quantizer
