// What a benchmark case is: an operator at one shape, its cost, and a check of its output.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "benchmarks/data.hpp"

namespace ferry::bench {

/// A model's widths. Counts of tokens and keys are in the cases' names.
struct Widths {
  Index hidden, inner, experts, experts_a_token, projection, vocabulary, heads, indexer_heads, indexer_keys;
  Index divisor;  // of counts of tokens and keys

  /// `count` at full size.
  Index scaled(Index count) const { return (count + divisor - 1) / divisor; }
};
constexpr Widths kGlm5{6144, 2048, 256, 8, 16384, 154880, 64, 32, 2048, 1};
constexpr Widths kSmall{128, 64, 8, 2, 96, 500, 4, 4, 32, 128};

/// A case with its data on the device.
struct Work {
  /// Runs the operator on one of the data sets.
  std::function<void(Index set)> call;
  /// Of set 0 after a call: the error of a sample of its output, over the contract's bound. Up to 1 passes.
  std::function<double()> error;
  /// In place of `call`, for a `whole` case: makes about this many calls, waits for them, and gives their number.
  std::function<double(Index calls)> run = {};
};

struct Case {
  std::string name;
  double bytes, flops;  // of one call: each input read and each output written once
  /// Makes `sets` data sets that share nothing which could stay in a cache.
  std::function<Work(Data& data, Index sets)> prepare;
  Type type = Type::bf16;  // whose arithmetic rate the floor has
  bool portable = false;   // forbids tuned kernels
  Activations activations = ContextOptions{}.activations;
  bool whole = false;  // a model, which is larger than any cache, and is timed by the wall clock with its host code
};

void add_row_cases(std::vector<Case>& cases, const Widths& widths);
void add_linear_cases(std::vector<Case>& cases, const Widths& widths);
void add_expert_cases(std::vector<Case>& cases, const Widths& widths);
void add_attention_cases(std::vector<Case>& cases, const Widths& widths);
void add_indexer_cases(std::vector<Case>& cases, const Widths& widths);
void add_pooled_cases(std::vector<Case>& cases, const Widths& widths);
void add_fused_cases(std::vector<Case>& cases, const Widths& widths);
void add_simulation_cases(std::vector<Case>& cases, const Widths& widths);
void add_tensor_cases(std::vector<Case>& cases, const Widths& widths);
void add_model_cases(std::vector<Case>& cases, const Widths& widths);
/// Some of the expert cases, with fewer experts, under "host/".
void add_host_cases(std::vector<Case>& cases, Widths widths);
/// The expert layer under the routing that `Traffic::named` makes of `routing`.
std::vector<Case> replay_cases(const std::string& routing, Widths widths);

/// The same case under "portable/".
inline Case portable(Case tuned) {
  tuned.name = "portable/" + tuned.name;
  tuned.portable = true;
  return tuned;
}

/// The same case under "a16/" and "a8/", which ask for wide activations and for FP8.
inline void add_both_activations(std::vector<Case>& cases, const Case& c) {
  for (const Activations activations : {Activations::wide, Activations::fp8}) {
    Case& fixed = cases.emplace_back(c);
    fixed.name = (activations == Activations::wide ? "a16/" : "a8/") + c.name;
    fixed.activations = activations;
  }
}

}  // namespace ferry::bench
