#include "lib/model/blocks/stored_experts.hpp"

#include "offload/text.hpp"

namespace ferry {
namespace {

constexpr const char* kMatrixNames[] = {"gate_proj", "up_proj", "down_proj"};

}  // namespace

// From a tensor for each expert, or from the two stacked tensors that transformers holds in memory.
StoredExperts::StoredExperts(const RoutedExpertsConfig& c, const Module& layer, Index hidden, Run run)
    : module_(layer / "mlp.experts"), hidden_(hidden), inner_(c.inner) {
  auto& [gate, up, down] = matrices;
  if (!module_.has("gate_up_proj")) {
    for (Index e = run.first; e < run.first + run.count; ++e)
      for (int m = 0; m < 3; ++m) matrices[m].push_back(find((module_ / std::to_string(e)).as(Part(m)), m));
    return;
  }
  StoredRows fused = module_.as(Part::expert_gate).tensor("gate_up_proj", {c.count, 2 * inner_, hidden}, Form::matrix);
  StoredRows stacked = module_.as(Part::expert_down).tensor("down_proj", {c.count, hidden, inner_}, Form::matrix);
  for (Index e = run.first; e < run.first + run.count; ++e) {
    fused.matrix = stacked.matrix = e;
    gate.push_back(fused.part(0, inner_)), up.push_back(fused.part(inner_, inner_)), down.push_back(stacked);
  }
}

StoredRows StoredExperts::find(const Module& mlp, int matrix) const {
  return matrix < 2 ? mlp.find(kMatrixNames[matrix], inner_, hidden_) : mlp.find(kMatrixNames[2], hidden_, inner_);
}

std::string StoredExperts::name_of(Index expert, int matrix) const {
  return fmt::format("{}{}.{}.weight", module_.prefix, expert, kMatrixNames[matrix]);
}

bool StoredExperts::append_if_alike(const Module& mlp) {
  const StoredRows more[] = {find(mlp, 0), find(mlp, 1), find(mlp, 2)};
  for (int m = 0; m < 3; ++m)
    if (!mlp.loader.can_append(matrices[m], more[m], mlp.type)) return false;
  for (int m = 0; m < 3; ++m) matrices[m].push_back(more[m]);
  return true;
}

Experts StoredExperts::load() const {
  const auto stack = [&](int matrix) { return module_.loader.load(matrices[matrix], module_.type); };
  return {stack(0), stack(1), stack(2)};
}

}  // namespace ferry
