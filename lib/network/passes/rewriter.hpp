// A program while its steps are rewritten, and the passes that do so.
#pragma once

#include <utility>

#include "lib/network/builder.hpp"

namespace ferry::network {

/// Knows who reads and writes each storage, and drops a step once nothing needs it. Steps keep their numbers.
class Rewriter {
 public:
  explicit Rewriter(Builder& builder);

  int count() const { return int(steps_.size()); }
  const Step& operator[](int number) const { return steps_[number]; }
  const Storage& storage_of(const Tensor& t) const { return builder.program.storages[t.storage]; }
  /// The steps that read or write the array's storage.
  std::vector<int> users(const Tensor& t) const;

  /// The step of that kind that writes all of the array's storage, if that is scratch; or -1.
  template <class Kind>
  int writer(const Tensor& t) const {
    const int number = t && is_whole(t.storage) ? *writers_[t.storage].begin() : -1;
    return number >= 0 && steps_[number].as<Kind>() ? number : -1;
  }
  /// Likewise the only step that reads it.
  template <class Kind>
  int reader(const Tensor& t) const {
    const int number = is_whole(t.storage) && readers_[t.storage].size() == 1 ? *readers_[t.storage].begin() : -1;
    return number >= 0 && steps_[number].as<Kind>() ? number : -1;
  }

  void replace(int number, Step step);
  /// A Map with its dimensions permuted so that this operand is its whole storage, in order; if it can be.
  std::optional<Step> in_storage_order(const Step& map, const Tensor& operand) const;
  /// A Map that reads all of `t`, as a step on t's shape in which `t` is the first input; if it can be.
  std::optional<Step> seen_from(const Step& map, const Tensor& t) const;

  /// Gives the steps back to the builder's program.
  ~Rewriter();
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  Builder& builder;

 private:
  bool is_whole(int storage) const;
  void link(int number, bool linked);
  void drop_unneeded(std::vector<int> numbers);

  std::vector<Step> steps_;
  std::vector<std::set<int>> readers_, writers_;
};

// The passes, in their order.

/// A product takes the scalar factors around it. Scores, softmax and product then become attention.
void find_attention(Rewriter& r);
/// Leaves every product one batch dimension, with copies where the strides demand them.
void flatten_batches(Builder& b);
/// Products and convolutions take the additions and the activation after them.
void fuse_epilogues(Rewriter& r);
/// Chains of maps become one.
void fuse_maps(Rewriter& r);
void fuse_perceptrons(Rewriter& r);
/// The readers of a copy read its source, where they can.
void forward_copies(Rewriter& r);
/// The writers of a copy's source write its target, where they can: a concatenation, or the caller's output.
void elide_copies(Rewriter& r);

/// Runs them all.
void optimise(Builder& builder);

}  // namespace ferry::network
