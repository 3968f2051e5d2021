#pragma once

#include <ferry/arithmetic.hpp>
#include <ferry/buffer.hpp>
#include <ferry/group.hpp>

namespace ferry::bench {

/// One rank that stands for all of a group: every other has the same part of each sum.
class LoneRank final : public Group {
 public:
  explicit LoneRank(int ranks) : ranks_(ranks) {}
  int rank() const override { return 0; }
  int size() const override { return ranks_; }
  void least(std::span<Index>) override {}
  void broadcast(std::span<std::byte>, int) override {}
  void sum(Context& ctx, View values) override {
    const auto factor = float(ranks_);
    if (!factor_.data()) ctx.upload({&factor, {1, 1}}, factor_ = Buffer{ctx, Type::f32, {1, 1}});
    binary(ctx, Binary::multiply, values, factor_, values);
    ctx.synchronize();
  }
  bool allows_links() const override { return false; }

 private:
  int ranks_;
  Buffer factor_;
};

}  // namespace ferry::bench
