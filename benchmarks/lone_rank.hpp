#pragma once

#include <ferry/arithmetic.hpp>
#include <ferry/buffer.hpp>
#include <ferry/group.hpp>

namespace ferry::bench {

/// One rank of a group, which runs alone. Its sums do nothing; or if it `is_looped_back`, every other rank has the same
/// part of them, as in its resident steps.
class LoneRank final : public Group {
 public:
  LoneRank(int ranks, bool is_looped_back) : ranks_(ranks), is_looped_back_(is_looped_back) {}
  int rank() const override { return 0; }
  int size() const override { return ranks_; }
  void least(std::span<Index>) override {}
  void broadcast(std::span<std::byte>, int) override {}
  void sum(Context& ctx, View values) override {
    if (!is_looped_back_) return;
    const auto factor = float(ranks_);
    if (!factor_.data()) ctx.upload({&factor, {1, 1}}, factor_ = Buffer{ctx, Type::f32, {1, 1}});
    binary(ctx, Binary::multiply, values, factor_, values);
    ctx.synchronize();
  }
  bool allows_links() const override { return false; }

 private:
  int ranks_;
  bool is_looped_back_;
  Buffer factor_;
};

}  // namespace ferry::bench
