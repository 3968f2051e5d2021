#include "ops/resident/wiring.hpp"

#include <algorithm>
#include <map>

#include "offload/overlap.hpp"
#include "offload/text.hpp"

namespace ferry::resident {
namespace {

using ByteRun = std::pair<std::uintptr_t, std::uintptr_t>;

// Of up to three dimensions, whose rows are contiguous and ascend.
std::vector<ByteRun> runs_of(const ConstView& view) {
  if (view.rank() == 1) return {{std::uintptr_t(view.data()), std::uintptr_t(view.data()) + view.bytes()}};
  std::vector<ByteRun> runs;
  for (Index i = 0; i < view.extent(0); ++i) {
    for (const ByteRun& run : runs_of(view[i]))
      !runs.empty() && runs.back().second == run.first ? void(runs.back().second = run.second) : runs.push_back(run);
  }
  return runs;
}

bool contains(const ConstView& whole, const ConstView& part) {
  const std::vector<ByteRun> runs = runs_of(whole);
  return whole.type() == part.type() && std::ranges::all_of(runs_of(part), [&](const ByteRun& run) {
           const auto holder = std::ranges::upper_bound(runs, run.first, {}, &ByteRun::second);
           return holder != runs.end() && holder->first <= run.first && run.second <= holder->second;
         });
}

// Ids take no more room with their tags.
Index growth_of(const ConstView& output) { return output.type() == Type::i32 ? 1 : 2; }
Index mirror_size(const ConstView& output) { return round_up(growth_of(output) * (output.bytes() + 16), 256); }

}  // namespace

int Wiring::source_of(const ConstView& view, int reader) const {
  for (int stage = reader; view && stage-- > 0;) {
    const Ports& ports = ports_[stage];
    if (std::ranges::any_of(ports.accesses.writes,
                            [&](const ConstView& write) { return write && overlap(write, view); }))
      return ports.output && contains(ports.output, view) ? stage : -1;
  }
  return -1;
}

// An array has two mirrors, which its writers take in turn. So none waits for the readers of the one just before it.
Wiring::Wiring(std::span<const Ports> ports) : ports_(ports), nodes_(ports.size()) {
  std::vector<char> is_source(ports.size());
  for (int stage = 0; stage < std::ssize(ports); ++stage) {
    nodes_[stage] = {{source_of(ports[stage].inputs[0], stage), source_of(ports[stage].inputs[1], stage)}};
    for (const int source : nodes_[stage].sources)
      if (source >= 0) is_source[source] = true;
  }
  std::map<std::pair<const void*, Index>, std::pair<Index, Index>> places;
  for (int stage = 0; stage < std::ssize(ports); ++stage) {
    if (!is_source[stage]) continue;
    const Index size = mirror_size(ports[stage].output);
    const auto [entry, is_new] = places.try_emplace({ports[stage].output.data(), size}, bytes_, bytes_ + size);
    if (is_new) bytes_ += 2 * size;
    nodes_[stage].mirror = entry->second.first;
    std::swap(entry->second.first, entry->second.second);
  }
}

void Wiring::connect(std::byte* mirrors, std::span<Stage> stages, std::span<const std::string> names) const {
  const auto whole = [&](int stage) {
    return ConstView{mirrors + nodes_[stage].mirror, Type::e8m0, {mirror_size(ports_[stage].output)}};
  };
  // What lies on a boundary of 16 bytes does so in the mirror too.
  const auto place = [&](int stage, const ConstView& view) {
    const ConstView& output = ports_[stage].output;
    const auto offset = std::uintptr_t(view.data()) - (std::uintptr_t(output.data()) & ~std::uintptr_t{15});
    return reinterpret_cast<std::uint32_t*>(mirrors + nodes_[stage].mirror + growth_of(output) * offset);
  };
  internal::Dependencies dependencies;
  for (int index = 0; index < std::ssize(stages); ++index) {
    Stage& stage = stages[index];
    const Ports& ports = ports_[index];
    internal::Accesses accesses = ports.accesses;
    if (nodes_[index].mirror >= 0) stage.mirror = place(index, ports.output), accesses.writes.push_back(whole(index));
    for (int i = 0; i < 2; ++i) {
      if (const int source = nodes_[index].sources[i]; source >= 0) {
        stage.inputs[i] = {place(source, ports.inputs[i]), source}, accesses.polls.push_back(whole(source));
      } else if (ports.inputs[i]) {
        if (stage.kind != Kind::product || i > 0)
          fail("resident: the input of {} is not one stage's output", names[index]);
        accesses.reads.push_back(ports.inputs[i]);
      }
    }
    const std::vector<int> needs =
        stage.kind == Kind::ending ? std::vector{index - 1} : dependencies.add(std::move(accesses));
    if (std::ssize(needs) > kMostNeeds) fail("resident: {} waits for more than {} stages", names[index], kMostNeeds);
    for (std::size_t i = 0; i < needs.size(); ++i) stage.needs[i] = {needs[i], std::uint32_t(stages[needs[i]].items)};
  }
}

}  // namespace ferry::resident
