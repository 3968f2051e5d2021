#pragma once

#include "lib/model/load/loader.hpp"
#include "lib/model/load/placement.hpp"

namespace ferry {

/// The tensors under one prefix. A matrix or a gain is named without its ".weight".
struct Module {
  Module operator/(std::string_view name) const { return {loader, type, prefix + std::string{name} + ".", part}; }
  Module as(Component other) const { return {loader, type, prefix, other}; }
  bool has(std::string_view name) const { return loader.has(prefix + std::string{name}); }

  StoredRows tensor(std::string_view name, const std::vector<Index>& shape, Form form) const;
  StoredRows find(std::string_view name, Index rows, Index columns, Form form = Form::matrix) const;
  /// A run of `count` heads, which have `each` of the matrix's rows.
  StoredRows find_heads(std::string_view name, Run run, Index count, Index each, Index columns) const;

  Weights matrix(const StoredRows& rows) const { return loader.join({&rows, 1}, type)[0]; }
  /// With no value changed. Tuned kernels do best with bf16, and transformers saves a router of bf16 values as f32.
  Weights exact_matrix(std::string_view name, Index rows, Index columns) const;
  ConstView gain(std::string_view name, Index size, float factor = 1) const;
  ConstView bias(std::string_view name, Index size, Type as) const;

  /// All of a tensor, in f32.
  ConstView floats(std::string_view name, const std::vector<Index>& shape, Form form) const;

  /// The narrowest wide type that loses nothing more than the activations' type does.
  Type wide_type(const StoredRows& rows) const {
    return type == Type::bf16 || rows.is_quantized() ? type : *rows.values->type;
  }

  Loader& loader;
  Type type;  // of the activations
  std::string prefix;
  Component part = Component::other;
};

}  // namespace ferry
