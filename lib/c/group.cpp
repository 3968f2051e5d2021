// The C interface to groups, and the group that needs nothing but an all-gather.
#include <ferry/group.hpp>

#include <optional>

#include "lib/c/arguments.hpp"
#include "lib/model/ranks/nccl.hpp"
#include "offload/integers.hpp"

namespace ferry::c {
namespace {

class GatheringGroup final : public Group {
 public:
  explicit GatheringGroup(const ferry_ranks& ranks) : ranks_(ranks) {}

  int rank() const override { return ranks_.rank; }
  int size() const override { return ranks_.size; }
  void least(std::span<Index> values) override {
    combine(values, [](Index& result, Index theirs, int) { result = lesser(result, theirs); });
  }
  void broadcast(std::span<std::byte> bytes, int root) override {
    combine(bytes, [root](std::byte& result, std::byte theirs, int rank) { result = rank == root ? theirs : result; });
  }

  void sum(Context& ctx, View values) override {
    if (std::string refusal; !nccl_) nccl_ = internal::Nccl::of(*this, ctx, true, refusal);
    if (*nccl_) return (*nccl_)->sum(values);
    std::vector<float> staged(values.size());
    const View on_host{staged.data(), values.extents()};
    const auto add = [&] { combine(std::span{staged}, [](float& result, float theirs, int) { result += theirs; }); };
    try {
      ctx.download(values, on_host);
    } catch (...) {
      add();
      throw;
    }
    add();
    ctx.upload(on_host, values);
  }

 private:
  static constexpr std::size_t kPiece = 1 << 20;  // of a rank's values in one gather

  // In the order of the ranks, so that all get the same bits.
  template <class T, class Join>
  void combine(std::span<T> values, Join join) {
    for (std::vector<T> all; !values.empty();) {
      const std::span<T> own = values.first(lesser(values.size(), kPiece));
      values = values.subspan(own.size()), all.resize(own.size() * size());
      if (has_failed_ || ranks_.all_gather(ranks_.user, own.data(), Index(own.size_bytes()), all.data()) != 0)
        has_failed_ = true, fail("the group's all_gather failed on rank {}", rank());
      std::copy_n(all.begin(), own.size(), own.begin());
      for (int other = 1; other < size(); ++other)
        for (std::size_t i = 0; i < own.size(); ++i) join(own[i], all[other * own.size() + i], other);
    }
  }

  ferry_ranks ranks_;
  bool has_failed_ = false;  // after which the ranks may be out of step
  std::optional<const internal::Nccl*> nccl_;
};

}  // namespace
}  // namespace ferry::c

using namespace ferry;
using namespace ferry::c;

ferry_status ferry_group_of_ranks(const ferry_ranks* ranks, ferry_group** group) {
  return enter(__func__, [&](const Arguments& a) {
    a.given("group", group) = nullptr;
    a.zeros(a.given("ranks", ranks).reserved);
    a.given("all_gather", ranks->all_gather);
    if (ranks->rank < 0 || ranks->rank >= ranks->size)
      fail("ferry_group_of_ranks: rank is {}, and size {}; expected 0 <= rank < size", ranks->rank, ranks->size);
    Group* made = new GatheringGroup{*ranks};
    *group = reinterpret_cast<ferry_group*>(made);
  });
}

void ferry_group_destroy(ferry_group* group) { delete reinterpret_cast<Group*>(group); }

ferry_status ferry_group_agree(ferry_group* group, ferry_status status) {
  return enter(__func__, [&](const Arguments& a) {
    together(a.given("group", reinterpret_cast<Group*>(group)), [&] {
      if (status == FERRY_OUT_OF_MEMORY) throw OutOfMemory{ferry_last_error()};
      if (status != FERRY_OK) throw Error{ferry_last_error()};
    });
  });
}
