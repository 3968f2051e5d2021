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
  if (type == Type::f32 || stored.scales || stored.values->type == Type::bf16)
    return loader.join({&stored, 1}, Type::f32)[0];
  const bool fits = std::ranges::all_of(loader.read(stored), [](float x) { return bits_of(x) << 16 == 0; });
  return {loader.load_wide({&stored, 1}, fits ? Type::bf16 : Type::f32)[0]};
}

ConstView Module::gain(std::string_view name, Index size) const {
  const StoredRows row = (*this / name).tensor("weight", {size}, Form::gain);
  return loader.load_wide({&row, 1}, type)[0][0];
}

ConstView Module::bias(std::string_view name, Index size, Type as) const {
  const StoredRows row = tensor(name, {size}, Form::bias);
  return loader.load_wide({&row, 1}, as)[0][0];
}

}  // namespace ferry
