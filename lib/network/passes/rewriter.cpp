#include "lib/network/passes/rewriter.hpp"

#include <algorithm>
#include <numeric>

namespace ferry::network {

Rewriter::Rewriter(Builder& builder) : builder(builder), steps_(std::exchange(builder.program.steps, {})) {
  std::vector<int> all(steps_.size());
  std::iota(all.begin(), all.end(), 0);
  for (const int number : all) link(number, true);
  drop_unneeded(std::move(all));
}

Rewriter::~Rewriter() {
  std::erase_if(steps_, [](const Step& step) { return step.out.empty(); });
  builder.program.steps = std::move(steps_);
}

void Rewriter::link(int number, bool linked) {
  readers_.resize(builder.program.storages.size()), writers_.resize(readers_.size());
  for (const auto& [list, users] : {std::pair{&steps_[number].in, &readers_}, {&steps_[number].out, &writers_}})
    for (const Tensor& t : *list)
      if (t) linked ? void((*users)[t.storage].insert(number)) : void((*users)[t.storage].erase(number));
}

void Rewriter::drop_unneeded(std::vector<int> numbers) {
  const auto unread = [&](const Tensor& t) {
    return storage_of(t).role == Storage::scratch && readers_[t.storage].empty();
  };
  while (!numbers.empty()) {
    const int number = numbers.back();
    numbers.pop_back();
    if (!std::ranges::all_of(steps_[number].out, unread)) continue;
    link(number, false);
    for (const Tensor& t : std::exchange(steps_[number], {}).in)
      if (t && unread(t)) numbers.insert(numbers.end(), writers_[t.storage].begin(), writers_[t.storage].end());
  }
}

void Rewriter::replace(int number, Step step) {
  link(number, false);
  const Step old = std::exchange(steps_[number], std::move(step));
  link(number, true);
  for (const Tensor& t : old.in)
    if (t && readers_[t.storage].empty()) drop_unneeded({writers_[t.storage].begin(), writers_[t.storage].end()});
}

bool Rewriter::is_whole(int storage) const {
  const Storage& s = builder.program.storages[storage];
  if (s.role != Storage::scratch || writers_[storage].size() != 1) return false;
  const Step& step = steps_[*writers_[storage].begin()];
  return step.out.size() == 1 && step.out[0].size() == s.size;
}

std::vector<int> Rewriter::users(const Tensor& t) const {
  std::vector<int> all;
  std::ranges::set_union(readers_[t.storage], writers_[t.storage], std::back_inserter(all));
  return all;
}

std::optional<Step> Rewriter::in_storage_order(const Step& map, const Tensor& operand) const {
  std::vector<int> order(operand.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int d) { return std::pair{-operand.strides[d], d}; });
  if (!operand.permuted(order).contiguous() || operand.size() != storage_of(operand).size) return std::nullopt;
  Step ordered = map;
  for (auto* list : {&ordered.in, &ordered.out})
    for (Tensor& t : *list) t = t.permuted(order);
  return ordered;
}

std::optional<Step> Rewriter::seen_from(const Step& map, const Tensor& t) const {
  if (std::ranges::count(map.in, t.storage, &Tensor::storage) != 1) return std::nullopt;
  const int own = int(std::ranges::find(map.in, t.storage, &Tensor::storage) - map.in.begin());
  auto step = in_storage_order(map, map.in[own]);
  if (!step) return std::nullopt;
  for (auto* list : {&step->in, &step->out})
    for (Tensor& operand : *list) {
      const auto moved = relocate(t, operand);
      if (!moved) return std::nullopt;
      operand = *moved;
    }
  std::swap(step->in[0], step->in[own]);
  std::vector<Term> terms = map.as<op::Map>()->terms;
  for (Term& term : terms)
    if (term.kind == Term::input) term.index = term.index == own ? 0 : term.index == 0 ? own : term.index;
  step->operation = op::Map{terms, map.as<op::Map>()->arithmetic};
  return step;
}

void optimise(Builder& builder) {
  {
    Rewriter r{builder};
    find_attention(r);
  }
  flatten_batches(builder);
  Rewriter r{builder};
  for (const auto pass : {forward_copies, fuse_epilogues, fuse_maps, fuse_perceptrons, elide_copies}) pass(r);
}

}  // namespace ferry::network
