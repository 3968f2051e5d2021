// A model that is spread over several contexts, or over ranks.
#pragma once

#include <ferry/group.hpp>

#include <cstdint>
#include <vector>

namespace ferry {

/// Puts the sum of contiguous f32 over the ranks, in place, on a stream.
using QueuedSum = std::function<void(const View& values, void* stream)>;

/// Of the arguments that all ranks must give alike.
struct Digest {
  void add(auto... numbers) { ((value = (value + std::uint64_t(numbers) + 1) * 0x9E3779B97F4A7C15), ...); }
  std::uint64_t value = 0;
};

/// A decoder's contexts, called sites, and its group. With one site and no group, each function does the plain thing.
///
/// Before every collective the ranks meet in one of a fixed size, which a rank that has failed joins from `together`.
/// So wherever the others have got to, they learn of it there.
class Spread {
 public:
  /// Throws Error for a null or repeated context, or for more than one with a group.
  explicit Spread(Context& first, std::span<Context* const> more = {}, Group* group = nullptr);

  Index sites() const { return std::ssize(contexts_); }
  Context& context(Index site) const { return *contexts_[site]; }
  Group* group() const { return group_; }

  /// For each site, as by `Context::workspace_for`. Copies and collectives are left out too.
  std::vector<Index> workspaces_for(const std::function<void()>& calls) const;
  void reserve_workspaces(const std::function<void()>& calls) const;
  /// `queue_together` on all sites.
  void queue(const std::function<void()>& calls) const;
  /// Between contiguous arrays.
  void copy(Index from_site, const ConstView& from, Index to_site, const View& to) const;

  void together(const std::function<void()>& body) const;
  /// Throws Error unless all ranks give the same number.
  void require_same(std::uint64_t digest) const;
  Index least(Index value) const;
  /// Gives all ranks the first one's ids. Unlike devices might draw others.
  void share(std::span<std::int32_t> ids) const;
  /// Of f32 on the first site.
  void sum(const View& values) const;
  /// Collective. Throws Error, saying why, unless the sums can go on a stream.
  QueuedSum queued_sum() const;
  /// In `calls`, whose stream is being captured, they do.
  void capture(const QueuedSum& sum, const std::function<void()>& calls) const;

 private:
  std::vector<Context*> contexts_;
  Group* group_;
  mutable const QueuedSum* capturing_ = nullptr;
};

}  // namespace ferry
