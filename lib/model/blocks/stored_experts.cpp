#include "lib/model/blocks/stored_experts.hpp"

#include <algorithm>

#include "offload/text.hpp"

namespace ferry {
namespace {

constexpr const char *kUsualNames[] = {"gate_proj", "up_proj", "down_proj"}, *kMixtralNames[] = {"w1", "w3", "w2"};

}  // namespace

Module experts_module(const Module& layer) {
  const Module other = layer / "block_sparse_moe";
  return other.has("gate.weight") || other.has("router.weight") || other.has("router.layer.weight") ? other
                                                                                                    : layer / "mlp";
}

// From a tensor for each expert, or from two or three stacked tensors.
StoredExperts::StoredExperts(const RoutedExpertsConfig& c, const Module& layer, Index hidden, Run run)
    : c_(c),
      block_(experts_module(layer)),
      module_(block_ / "experts"),
      hidden_(hidden),
      run_(run),
      inner_{0, c.inner},
      names_(module_.has("0.w1.weight") ? kMixtralNames : kUsualNames) {
  auto& [gate, up, down] = matrices;
  if (module_.has("gate_proj")) {
    for (int m = 0; m < 3; ++m) {
      const auto shape = m < 2 ? std::vector{c.count, c.inner, hidden} : std::vector{c.count, hidden, c.inner};
      StoredRows stack = module_.as(Component(m)).tensor(names_[m], shape, Form::matrix);
      for (stack.matrix = run.first; stack.matrix < run.first + run.count; ++stack.matrix) matrices[m].push_back(stack);
    }
    return;
  }
  if (!module_.has("gate_up_proj") && !module_.has("gate_up_proj_blocks") && !block_.has("input_linear.weight")) {
    for (Index e = run.first; e < run.first + run.count; ++e)
      for (int m = 0; m < 3; ++m) matrices[m].push_back(find((module_ / std::to_string(e)).as(Component(m)), m));
    return;
  }
  StoredRows fused = find_stack("gate_up_proj", "input_linear.weight", Component::expert_gate, 2 * c.inner, hidden);
  StoredRows stacked = find_stack("down_proj", "output_linear.weight", Component::expert_down, hidden, c.inner);
  for (Index e = run.first; e < run.first + run.count; ++e) {
    fused.matrix = stacked.matrix = e;
    gate.push_back(c.interleaved ? fused.alternate(0) : fused.part(0, c.inner));
    up.push_back(c.interleaved ? fused.alternate(1) : fused.part(c.inner, c.inner));
    down.push_back(stacked);
  }
}

StoredRows StoredExperts::find_stack(const char* name, const char* granite_name, Component part, Index rows,
                                     Index columns) const {
  if (block_.has(granite_name)) return block_.as(part).tensor(granite_name, {c_.count, rows, columns}, Form::matrix);
  const Module experts = module_.as(part);
  if (const std::string blocks = std::string{name} + "_blocks"; experts.has(blocks))
    return experts.tensor(blocks, {c_.count, rows, columns}, Form::matrix);
  return c_.interleaved ? experts.tensor(name, {c_.count, columns, rows}, Form::matrix).transpose()
                        : experts.tensor(name, {c_.count, rows, columns}, Form::matrix);
}

StoredRows StoredExperts::find(const Module& mlp, int matrix) const {
  return matrix < 2 ? mlp.find(names_[matrix], c_.inner, hidden_) : mlp.find(names_[2], hidden_, c_.inner);
}

std::string StoredExperts::name_of(Index expert, int matrix) const {
  return fmt::format("{}{}.{}.weight", module_.prefix, expert, names_[matrix]);
}

StoredRows StoredExperts::own_part(const StoredRows& whole, int matrix) const {
  if (inner_.count == c_.inner) return whole;
  return matrix < 2 ? whole.part(inner_.first, inner_.count) : whole.with_columns(inner_.first, inner_.count);
}

bool StoredExperts::cut(const Placement& placement) {
  const auto divides = [&](const StoredRows& rows) {
    const Index unit = rows.encoding == Encoding::gguf ? gguf_block(*rows.values->type).values : rows.scales ? 128 : 16;
    return !rows.transposed && c_.inner % (placement.ranks * unit) == 0;
  };
  if (c_.biases || !std::ranges::all_of(matrices, [&](const auto& all) { return std::ranges::all_of(all, divides); }))
    return false;
  inner_ = placement.share(c_.inner);
  for (int m = 0; m < 3; ++m)
    for (StoredRows& rows : matrices[m]) rows = own_part(rows, m);
  return true;
}

bool StoredExperts::append_if_alike(const Module& mlp) {
  const StoredRows more[] = {own_part(find(mlp, 0), 0), own_part(find(mlp, 1), 1), own_part(find(mlp, 2), 2)};
  for (int m = 0; m < 3; ++m)
    if (!mlp.loader.can_append(matrices[m], more[m], mlp.type)) return false;
  for (int m = 0; m < 3; ++m) matrices[m].push_back(more[m]);
  return true;
}

std::vector<BiasedExperts> StoredExperts::load() const {
  const Index count = std::ssize(matrices[0]);
  Index most = count;
  for (const auto& all : matrices) most = clamp_index(module_.loader.most_in_an_array(all, module_.type), 1, most);
  std::vector<BiasedExperts> stacks;
  for (Index first = 0; first < count; first += most) stacks.push_back(load({first, lesser(most, count - first)}));
  return stacks;
}

BiasedExperts StoredExperts::load(Run part) const {
  const auto stack = [&](int matrix) {
    return module_.loader.load(std::span{matrices[matrix]}.subspan(part.first, part.count), module_.type);
  };
  BiasedExperts experts{{stack(0), stack(1), stack(2)}, {.glu = c_.glu}};
  if (!c_.biases) return experts;
  const auto biases = [&](const char* name, Index width) {
    const StoredRows rows =
        module_.tensor(name, {c_.count, width}, Form::bias).part(run_.first + part.first, part.count);
    return module_.loader.load_wide({&rows, 1}, Type::f32)[0];
  };
  experts.down_bias = biases("down_proj_bias", hidden_);
  if (module_.has("gate_proj_bias")) {
    experts.gate_bias = biases("gate_proj_bias", c_.inner), experts.up_bias = biases("up_proj_bias", c_.inner);
    return experts;
  }
  const View pairs = biases("gate_up_proj_bias", 2 * c_.inner).reshape({part.count, c_.inner, 2}).transpose(0, 2);
  experts.gate_bias = pairs[0].transpose(0, 1), experts.up_bias = pairs[1].transpose(0, 1);
  return experts;
}

}  // namespace ferry
