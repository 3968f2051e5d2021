// The passes over maps and copies.
#include <algorithm>

#include "lib/network/passes/rewriter.hpp"

namespace ferry::network {
namespace {

bool is_plain_copy(const Step& step) {
  return step.as<op::Map>() && step.as<op::Map>()->copies() && step.in[0].type == step.out[0].type;
}

// The arithmetic in which both can be done at once, with no other result. Only a rounding to bf16 may be left out.
std::optional<Type> common_arithmetic(const Step& first, const Step& second) {
  const op::Map &a = *first.as<op::Map>(), &b = *second.as<op::Map>();
  const Type between = first.out[0].type;
  const bool real = !is_integral(between);
  if (is_plain_copy(first) || (a.copies() && real && between == b.arithmetic)) return b.arithmetic;
  if (b.copies() && between == a.arithmetic && (real || is_integral(second.out[0].type))) return a.arithmetic;
  const Term& last = a.terms.back();
  const bool truth = (last.kind == Term::binary && last.index >= int(Binary::equal)) ||
                     (last.kind == Term::unary && last.index >= int(Unary::is_nan));
  const bool exact =
      between == a.arithmetic || (between == Type::bf16 && !a.copies()) || (between == Type::boolean && truth);
  return exact && a.arithmetic == b.arithmetic ? std::optional{a.arithmetic} : std::nullopt;
}

// Splits a map's dimensions wherever one of an input's crosses from one dimension of `layout` into the next.
void refine(Step& map, std::size_t input, const Tensor& layout) {
  for (const Index boundary : layout.strides)
    for (int d = 0; d < map.out[0].rank() && map.out[0].rank() < Shape::kMaxRank; ++d) {
      const Index extent = map.in[input].shape[d], stride = map.in[input].strides[d];
      if (stride == 0 || stride >= boundary || boundary >= stride * extent || boundary % stride != 0 ||
          extent * stride % boundary != 0)
        continue;
      for (auto* list : {&map.in, &map.out})
        for (Tensor& t : *list) t = t.split(d, extent * stride / boundary);
    }
}

std::optional<Step> fused(const Step& first, Step second, std::size_t input) {
  const auto arithmetic = common_arithmetic(first, second);
  if (!arithmetic) return std::nullopt;
  if (std::ranges::any_of(first.in, [&](const Tensor& t) { return !relocate(second.in[input], t); }))
    refine(second, input, first.out[0]);
  std::vector<Tensor> inputs;
  const auto read = [&](const Tensor& t) {
    if (std::ranges::count(inputs, t) == 0) inputs.push_back(t);
    return Term::of(int(std::ranges::find(inputs, t) - inputs.begin()));
  };
  std::vector<Term> terms;
  for (const Term& outer : second.as<op::Map>()->terms) {
    if (outer != Term::of(int(input))) {
      terms.push_back(outer.kind == Term::input ? read(second.in[outer.index]) : outer);
      continue;
    }
    for (const Term& inner : first.as<op::Map>()->terms) {
      const auto moved = inner.kind == Term::input ? relocate(second.in[input], first.in[inner.index]) : Tensor{};
      if (!moved) return std::nullopt;
      terms.push_back(*moved ? read(*moved) : inner);
    }
  }
  if (!Formula::of(terms)) return std::nullopt;
  return Step{op::Map{terms, *arithmetic}, inputs, second.out};
}

// What would be worked out again for each repeat of a broadcast, or for each reader, stays apart.
bool fuse_an_input(Rewriter& r, int number) {
  const Step& second = r[number];
  for (std::size_t input = 0; input < second.in.size(); ++input) {
    const Tensor& t = second.in[input];
    const int before = r.writer<op::Map>(t);
    if (before < 0 ||
        !(r[before].as<op::Map>()->copies() || (r.reader<op::Map>(t) == number && t.size() <= r.storage_of(t).size)))
      continue;
    const auto first = r.in_storage_order(r[before], r[before].out[0]);
    if (auto both = first ? fused(*first, second, input) : std::nullopt)
      return r.replace(number, std::move(*both)), true;
  }
  return false;
}

// The step with `target` in place of the storage.
std::optional<Step> relocated(Step step, int storage, const Tensor& target) {
  for (auto* list : {&step.in, &step.out})
    for (Tensor& t : *list) {
      const auto moved = t.storage == storage ? relocate(t, target) : t;
      if (!moved) return std::nullopt;
      t = *moved;
    }
  return step.is_legal() ? std::optional{std::move(step)} : std::nullopt;
}

// All of the storage's other users change, or none.
bool redirect(Rewriter& r, int copy, const Tensor& from, const Tensor& to) {
  std::vector<std::pair<int, Step>> changed;
  for (const int user : r.users(from)) {
    if (user == copy) continue;
    auto step = relocated(r[user], from.storage, to);
    if (!step) return false;
    changed.emplace_back(user, std::move(*step));
  }
  // Readers go first, lest a writer seem unneeded.
  std::ranges::reverse(changed);
  for (auto& [user, step] : changed) r.replace(user, std::move(step));
  r.replace(copy, {});
  return true;
}

}  // namespace

void fuse_maps(Rewriter& r) {
  for (int number = 0; number < r.count(); ++number)
    while (r[number].as<op::Map>() && fuse_an_input(r, number)) {
    }
}

void forward_copies(Rewriter& r) {
  for (int number = 0; number < r.count(); ++number) {
    if (!is_plain_copy(r[number]) || r.writer<op::Map>(r[number].out[0]) != number) continue;
    if (const auto copy = r.in_storage_order(r[number], r[number].out[0]))
      redirect(r, number, copy->out[0], copy->in[0]);
  }
}

void elide_copies(Rewriter& r) {
  for (int number = r.count() - 1; number >= 0; --number) {
    if (!is_plain_copy(r[number]) || r.storage_of(r[number].in[0]).role != Storage::scratch ||
        r[number].in[0].storage == r[number].out[0].storage)
      continue;
    if (const auto copy = r.in_storage_order(r[number], r[number].in[0]))
      redirect(r, number, copy->in[0], copy->out[0]);
  }
}

}  // namespace ferry::network
