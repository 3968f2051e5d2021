#include "lib/model/ranks/mailboxes.hpp"

#include <algorithm>

#include "lib/model/ranks/places.hpp"
#include "offload/context_state.hpp"

namespace ferry {
namespace {

// Of exchanges. It soon goes round, so that every long run tries that.
constexpr std::uint32_t kFirstCount = -1000U;

resident::Peers peers_for(const Group& group, Index tokens, Index row) {
  if (group.size() > resident::kMostRanks) fail("there are more than {} ranks", resident::kMostRanks);
  if (2 * group.size() * tokens * row > INT32_MAX) fail("the mailboxes would be too large");
  return {.ranks = group.size(), .row = std::uint32_t(row), .part = std::uint32_t(tokens * row), .before = kFirstCount};
}

Index bytes_of(const resident::Peers& peers) { return Index{2} * peers.ranks * peers.part * Index{sizeof *peers.own}; }

}  // namespace

Mailboxes::Mailboxes(const Spread& spread, Index tokens, Index row, const resident::Limits& limits)
    : spread_(spread), peers_(peers_for(*spread.group(), tokens, row)) {
  Group& group = *spread.group();
  Context& ctx = spread.context(0);
  if (!spread.least(group.allows_links())) fail("the group allows no links between its GPUs");
  const RankPlace own = RankPlace::of(ctx);
  const std::vector<RankPlace> places = gather_all(group, own);
  const auto count = [&](auto test) { return std::ranges::count_if(places, test); };
  if (count([&](const RankPlace& other) { return other.node != own.node; }) > 0) fail("the ranks are on several nodes");
  if (count([&](const RankPlace& other) { return other.architecture != own.architecture; }) > 0)
    fail("the ranks' GPUs have different architectures");
  neighbours_ =
      count([&](const RankPlace& other) { return own.shares_gpu_with(other) && other.process == own.process; });
  share_a_gpu_ = !spread.least(count([&](const RankPlace& other) { return own.shares_gpu_with(other); }) == 1);

  std::vector<void*> each = group.peer_memory(ctx, bytes_of(peers_));
  if (spread.least(each.empty())) each = map_all(bytes_of(peers_));
  if (std::ssize(each) != group.size())
    fail("Group::peer_memory gave {} addresses for {} ranks", each.size(), group.size());
  address(each);
  try_exchange(limits);
}

Mailboxes::Mailboxes(const Spread& spread, Index tokens, Index row, std::uint32_t nanoseconds)
    : spread_(spread), peers_(peers_for(*spread.group(), tokens, row)) {
  looped_ = Buffer{spread.context(0), Type::e8m0, {bytes_of(peers_)}};
  address(std::vector(peers_.ranks, looped_.data()));
  for (int rank = 0; rank < peers_.ranks; ++rank)
    peers_.parts[rank] = static_cast<std::uint64_t*>(looped_.data()) + Index{rank} * peers_.part;
  peers_.latency = nanoseconds;
}

std::vector<void*> Mailboxes::map_all(Index bytes) {
  Group& group = *spread_.group();
  Backend& backend = *Call::state_of(spread_.context(0), "Decoder").backend;
  const BackendScope scope{backend};
  memory_ = backend.peer_memory(bytes);
  if (!memory_) fail("this device has no memory that others can write");
  struct Offer {
    PeerMemory::Ticket ticket;
    std::uint64_t process;
  } own{memory_->ticket, RankPlace::of(spread_.context(0)).process};
  spread_.least(0);
  std::vector<void*> each;
  for (const Offer& offer : gather_all(group, own))
    each.push_back(std::ssize(each) == group.rank() ? own.ticket.address
                                                    : memory_->open(offer.ticket, offer.process == own.process));
  return each;
}

// No rank writes to it before the meeting ahead of a launch.
void Mailboxes::address(std::span<void* const> each) {
  const int own = spread_.group()->rank();
  for (int rank = 0; rank < peers_.ranks; ++rank)
    peers_.parts[rank] = static_cast<std::uint64_t*>(each[rank]) + Index{own} * peers_.part;
  peers_.own = static_cast<const std::uint64_t*>(each[own]);
  Backend& backend = *Call::state_of(spread_.context(0), "Decoder").backend;
  const BackendScope scope{backend};
  if (!backend.copy(each[own], std::vector<std::byte>(bytes_of(peers_)).data(), bytes_of(peers_), true))
    fail("clearing the mailboxes failed");
}

// Each rank's part of a sum is a power of two of its own, times a number that changes with the row and the launch.
void Mailboxes::try_exchange(const resident::Limits& limits) {
  constexpr Index kColumns = 64, kLaunches = 4;
  Context& ctx = spread_.context(0);
  const Index rows = lesser<Index>(peers_.row, 256);
  const Buffer x{ctx, Type::bf16, {1, kColumns}}, weights{ctx, Type::bf16, {rows, kColumns}};
  const Buffer out{ctx, Type::f32, {1, rows}};
  std::vector<bf16> values(rows * kColumns);
  for (Index row = 0; row < rows; ++row) values[row * kColumns].bits = to_bf16(float(row + 1));
  ctx.upload({values.data(), weights.extents()}, weights);
  resident::Program program{
      ctx, [&](resident::Plan& plan) {
        plan.product("a trial", {.x = x, .weights = {weights}, .out = out, .sharing = resident::Sharing::sum});
      }};
  for (Index launch = 1; launch <= kLaunches; ++launch) {
    values[0].bits = to_bf16(float(launch << spread_.group()->rank()));
    ctx.upload({values.data(), x.extents()}, x);
    run(program, 1, limits, nullptr);
    std::vector<float> sums(rows);
    ctx.download(out, {sums.data(), out.extents()});
    for (Index row = 0; row < rows; ++row)
      if (const auto expected = float((row + 1) * launch * ((1 << peers_.ranks) - 1)); sums[row] != expected)
        fail("a trial sum through peer memory gave {}; expected {}", sums[row], expected);
  }
  spread_.least(0);
}

// After a failure the ranks may have counted different numbers of exchanges. All go on from the highest.
Index Mailboxes::run(resident::Program& program, Index steps, resident::Limits limits,
                     std::vector<resident::Turn>* turns) {
  if (limits.workgroups == 0)
    limits.workgroups = greater<Index>(spread_.context(0).info().compute_units / neighbours_, 1);
  return program.run(steps, limits, turns, &peers_,
                     [&] { peers_.before = std::uint32_t(-spread_.least(-Index{peers_.before})); });
}

}  // namespace ferry
