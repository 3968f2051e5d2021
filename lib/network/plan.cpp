#include "lib/network/plan.hpp"

#include <algorithm>

namespace ferry::network {

std::shared_ptr<Residents::Resident> Residents::find_or_add(Context& ctx, const Constant& values) {
  const auto bytes = [](const Constant& c) {
    return std::string_view{static_cast<const char*>(c->data()), std::size_t(c->bytes())};
  };
  const std::size_t key = std::hash<std::string_view>{}(bytes(values).substr(0, 1024)) + values->bytes();
  for (auto [entry, end] = known_.equal_range(key); entry != end; ++entry)
    if (auto known = entry->second.lock(); known && (known->host == values || bytes(known->host) == bytes(values)))
      return known;
  auto added = std::make_shared<Resident>(Resident{values, {}});
  if (ctx.device().is_gpu())
    added->device = Buffer{ctx, values->type(), values->extents()}, ctx.upload(*values, added->device);
  known_.emplace(key, added);
  return added;
}

void Residents::forget_unused() {
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
}

Plan::Plan(Context& ctx, Program program, Residents& residents)
    : program_(std::move(program)), offsets_(program_.storages.size()), bases_(offsets_.size()) {
  for (const Step& step : program_.steps)
    for (const auto* list : {&step.in, &step.out})
      for (const Tensor& t : *list) {
        bound_.emplace_back(&t, nullptr), views_.push_back(view_at(t, nullptr));
        if (!t || !program_.storages[t.storage].values || bases_[t.storage]) continue;
        const auto& resident =
            *residents_.emplace_back(residents.find_or_add(ctx, program_.storages[t.storage].values));
        bases_[t.storage] = resident.device ? resident.device.data() : resident.host->data();
      }
  for (Storage& storage : program_.storages) storage.values = {};
  info_.steps = std::ssize(program_.steps);
  lay_out_scratch();
}

// The largest storages go first, each into the tightest gap among those that live at the same time.
void Plan::lay_out_scratch() {
  struct Life {
    int storage;
    Index bytes, first, last;
  };
  std::map<int, Life> by_storage;
  for (Index number = 0; number < info_.steps; ++number)
    for (const auto* list : {&program_.steps[number].in, &program_.steps[number].out})
      for (const Tensor& t : *list)
        if (t && program_.storages[t.storage].role == Storage::scratch)
          by_storage
              .try_emplace(t.storage,
                           Life{t.storage, round_up(program_.storages[t.storage].size * size_of(t.type), 128), number})
              .first->second.last = number;
  std::vector<Life> lives, placed;  // the latter by offset
  std::vector<Index> changes(info_.steps + 1);
  for (const auto& [storage, life] : by_storage)
    lives.push_back(life), changes[life.first] += life.bytes, changes[life.last + 1] -= life.bytes;
  for (Index live = 0; const Index change : changes) info_.live_bytes = greater(info_.live_bytes, live += change);
  std::ranges::sort(lives, {}, [](const Life& life) { return std::pair{-life.bytes, life.storage}; });
  for (const Life& life : lives) {
    Index end = 0, best = -1, tightest = INT64_MAX;
    for (const Life& other : placed) {
      if (other.last < life.first || life.last < other.first) continue;
      if (const Index gap = offsets_[other.storage] - end; gap >= life.bytes && gap < tightest)
        best = end, tightest = gap;
      end = greater(end, offsets_[other.storage] + other.bytes);
    }
    const Index offset = offsets_[life.storage] = best < 0 ? end : best;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, [&](const Life& l) { return offsets_[l.storage]; }),
                  life);
    info_.scratch_bytes = greater(info_.scratch_bytes, offset + life.bytes);
  }
}

bool Plan::has_indices() const { return std::ranges::any_of(program_.steps, &Step::has_indices); }

void Plan::bind(std::span<const ConstView> inputs, std::span<const View> outputs, void* scratch) {
  for (std::size_t i = 0; i < views_.size(); ++i) {
    auto& [t, before] = bound_[i];
    if (!*t) continue;
    const Storage& s = program_.storages[t->storage];
    void* base = s.role == Storage::scratch  ? static_cast<std::byte*>(scratch) + offsets_[t->storage]
                 : s.role == Storage::input  ? const_cast<void*>(inputs[s.port].data())
                 : s.role == Storage::output ? outputs[s.port].data()
                                             : bases_[t->storage];
    if (base != before) views_[i] = view_at(*t, before = base);
  }
}

// Each step has the whole workspace.
void Plan::run(const Launch& launch, Pass& pass, std::int32_t* fault) const {
  const Pass fresh = pass;
  const View* views = views_.data();
  for (const Step& step : program_.steps) {
    Pass own = fresh;
    step.run(views, launch, own, fault);
    views += step.in.size() + step.out.size();
    if (own.carver.bytes() > pass.carver.bytes()) pass = own;
  }
}

}  // namespace ferry::network
