#include "lib/model/spread.hpp"

#include <algorithm>
#include <array>

#include "lib/model/ranks/nccl.hpp"
#include "offload/call.hpp"
#include "offload/context_state.hpp"
#include "offload/queueing.hpp"
#include "offload/replaced.hpp"

namespace ferry {
namespace {

// Marks an error that all ranks of a group already have.
struct KnownToAll {
  const Group* group;
};
template <class Kind>
struct Shared : Kind, KnownToAll {
  Shared(const Group& ranks, const std::string& text) : Kind(text), KnownToAll{&ranks} {}
};

// What the ranks meet for. With a count it makes a number on which they must agree.
enum class Purpose { ending, digest, least, ids, sum };

struct Failure {
  std::array<char, 4096> text;
  bool out_of_memory;
};

Index meet(Group& group, Purpose purpose, Index count, Index value = 0, const Failure* own = nullptr) {
  const Index call = count * 8 + Index(purpose);
  Index least[] = {own ? group.rank() : group.size(), call, -call, value};
  group.least(least);
  if (const Index failed = least[0]; failed < group.size()) {
    Failure failure = own ? *own : Failure{};
    group.broadcast(std::as_writable_bytes(std::span{&failure, 1}), int(failed));
    const std::string text = fmt::format("rank {}: {}", failed, failure.text.data());
    if (failure.out_of_memory) throw Shared<OutOfMemory>{group, text};
    throw Shared<Error>{group, text};
  }
  if (least[1] != -least[2])
    throw Shared<Error>{group, "the ranks made different calls, or gave them different arguments"};
  return least[3];
}

void report(Group& group, std::string_view text, bool out_of_memory) {
  Failure failure{{}, out_of_memory};
  text.copy(failure.text.data(), failure.text.size() - 1);
  meet(group, Purpose::ending, 0, 0, &failure);
}

Context::State& state_of(Context& ctx) { return Call::state_of(ctx, "Decoder"); }

// wrap(0, wrap(1, ... calls))
void nest(Index first, Index end, const std::function<void(Index, const std::function<void()>&)>& wrap,
          const std::function<void()>& calls) {
  first == end ? calls() : wrap(first, [&] { nest(first + 1, end, wrap, calls); });
}

}  // namespace

void together(Group& group, const std::function<void()>& body) {
  try {
    body();
  } catch (const std::bad_alloc&) {
    report(group, "out of host memory", true);
  } catch (const std::exception& error) {
    if (const auto* known = dynamic_cast<const KnownToAll*>(&error); known && known->group == &group) throw;
    report(group, error.what(), dynamic_cast<const OutOfMemory*>(&error) != nullptr);
  } catch (...) {
    report(group, "an exception that has no text", false);
  }
  meet(group, Purpose::ending, 0);
}

Spread::Spread(Context& first, std::span<Context* const> more, Group* group) : contexts_{&first}, group_(group) {
  if (group && !more.empty()) fail("Decoder: a rank of a group takes one context, but more_contexts is given");
  for (Context* ctx : more) {
    if (!ctx || std::ranges::count(contexts_, ctx) > 0) fail("Decoder: more_contexts has a null or repeated context");
    contexts_.push_back(ctx);
  }
}

std::vector<Index> Spread::workspaces_for(const std::function<void()>& calls) const {
  std::vector<Index> bytes(sites());
  nest(0, sites(), [&](Index site, const auto& inner) { bytes[site] = context(site).workspace_for(inner); }, calls);
  return bytes;
}

void Spread::reserve_workspaces(const std::function<void()>& calls) const {
  const std::vector<Index> bytes = workspaces_for(calls);
  for (Index site = 0; site < sites(); ++site) context(site).reserve_workspace(bytes[site]);
}

void Spread::queue(const std::function<void()>& calls) const {
  nest(0, sites(), [&](Index site, const auto& inner) { queue_together(context(site), inner); }, calls);
}

void Spread::copy(Index from_site, const ConstView& from, Index to_site, const View& to) const {
  Context &source = context(from_site), &target = context(to_site);
  if (state_of(source).workspace_query) return;
  if (!source.device().is_gpu()) return target.upload(from, to);
  if (!target.device().is_gpu()) return source.download(from, to);
  std::vector<std::byte> bytes(from.bytes());
  const View staged{bytes.data(), from.type(), from.extents()};
  source.download(from, staged);
  target.upload(staged, to);
}

void Spread::together(const std::function<void()>& body) const { group_ ? ferry::together(*group_, body) : body(); }

void Spread::require_same(std::uint64_t digest) const {
  if (group_) meet(*group_, Purpose::digest, Index(digest >> 8));
}

Index Spread::least(Index value) const { return group_ ? meet(*group_, Purpose::least, 0, value) : value; }

void Spread::share(std::span<std::int32_t> ids) const {
  if (!group_) return;
  meet(*group_, Purpose::ids, std::ssize(ids));
  group_->broadcast(std::as_writable_bytes(ids), 0);
}

QueuedSum Spread::queued_sum() const {
  if (!group_) return {};
  const BackendScope scope{*state_of(context(0)).backend};
  least(0);
  std::string refusal;
  const internal::Nccl* nccl = internal::Nccl::of(*group_, context(0), group_->allows_links(), refusal);
  if (!nccl) fail("NCCL or RCCL cannot carry the sums: {}", refusal);
  return [nccl](const View& values, void* stream) { nccl->queue_sum(values, stream); };
}

void Spread::capture(const QueuedSum& sum, const std::function<void()>& calls) const {
  const Replaced capturing{capturing_, &sum};
  calls();
}

void Spread::sum(const View& values) const {
  Context::State& state = state_of(context(0));
  if (!group_ || state.workspace_query) return;
  const BackendScope scope{*state.backend};
  if (capturing_) return (*capturing_)(values, state.options.stream.value_or(nullptr));
  state.drain("sum");
  meet(*group_, Purpose::sum, values.size());
  const Range range{state.ranges, "sum"};
  group_->sum(context(0), values);
}

}  // namespace ferry
