#include "lib/model/load/module.hpp"

#include <algorithm>

#include "offload/numbers.hpp"

namespace ferry {

StoredRows Module::tensor(std::string_view name, const std::vector<Index>& shape, Form form) const {
  return loader.find(prefix + std::string{name}, shape, {part, form});
}

StoredRows Module::find(std::string_view name, Index rows, Index columns, Form form) const {
  return (*this / name).tensor("weight", {rows, columns}, form);
}

StoredRows Module::find_heads(std::string_view name, Run run, Index count, Index each, Index columns) const {
  return find(name, count * each, columns).part(run.first * each, run.count * each);
}

Weights Module::exact_matrix(std::string_view name, Index rows, Index columns) const {
  const StoredRows stored = find(name, rows, columns, Form::wide_matrix);
  if (type == Type::f32 || stored.is_quantized() || stored.values->type == Type::bf16 || loader.is_synthetic())
    return loader.join({&stored, 1}, Type::f32)[0];
  const bool fits = std::ranges::all_of(loader.read(stored), [](float x) { return bits_of(x) << 16 == 0; });
  return {loader.load_wide({&stored, 1}, fits ? Type::bf16 : Type::f32)[0]};
}

ConstView Module::gain(std::string_view name, Index size, float factor) const {
  const StoredRows row = (*this / name).tensor("weight", {size}, Form::gain);
  const View gain = loader.take(row, type, {1, size}).first;
  if (!loader.loading()) return gain[0];
  std::vector<float> values = loader.read(row);
  for (float& value : values) value *= factor;
  loader.store(values, gain);
  return gain[0];
}

ConstView Module::floats(std::string_view name, const std::vector<Index>& shape, Form form) const {
  const StoredRows rows = tensor(name, shape, form);
  const View matrix = loader.load_wide({&rows, 1}, Type::f32)[0];
  return shape.size() == 1 ? matrix[0] : matrix;
}

ConstView Module::bias(std::string_view name, Index size, Type as) const {
  return loader.join_row({tensor(name, {size}, Form::bias)}, as);
}

}  // namespace ferry
