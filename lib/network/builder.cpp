// Storages, constants and folding.
#include "lib/network/builder.hpp"

#include <cstring>

#include "offload/call.hpp"

namespace ferry::network {
namespace {

constexpr Index kLongestList = 1 << 27, kSmall = 1 << 16;

}  // namespace

Tensor Builder::add(Storage storage, const Shape& shape) {
  program.storages.push_back(std::move(storage));
  return Tensor::whole(int(program.storages.size() - 1), program.storages.back().type, shape);
}

Tensor Builder::port(Storage::Role role, int number, const ConstView& view, bool is_scalar) {
  Tensor t = add({role, view.type(), 0, {}, number}, view.extents());
  t.strides = view.strides();
  return is_scalar ? t.entry(0, 0) : t;
}

Tensor Builder::constant(const Literal& literal) {
  return add({Storage::constant, literal.values->type(), literal.values->size(), literal.values}, literal.shape);
}

Tensor Builder::blank_constant(Type type, const Shape& shape) {
  const Index size = checked_size(shape);
  room_ -= size * size_of(type);
  if (room_ < -kLongestList * 8)
    fail("it needs a constant of {} entries, which is past the limit of 1 GiB for all such", size);
  return constant({std::make_shared<Buffer>(host_, type, Shape{size}), shape});
}

Tensor Builder::constant(Type type, Index count, const std::function<double(Index)>& entry) {
  const Tensor t = blank_constant(type, {count});
  const Elements elements = Elements::of(host_view(t));
  for (Index i = 0; i < count; ++i) {
    const double value = entry(i);
    elements.write(i, 0, 1, &value);
  }
  return t;
}

Tensor Builder::constant(std::span<const Index> integers) { return constant(std::as_bytes(integers)); }

Tensor Builder::constant(std::span<const std::byte> bytes) {
  const Tensor t = blank_constant(Type::i64, {std::ssize(bytes) / 8});
  std::ranges::copy(bytes, static_cast<std::byte*>(host_view(t).data()));
  return t;
}

std::optional<double> Builder::uniform(const Tensor& t) const {
  if (!is_constant(t) || t.distinct().size() != 1) return std::nullopt;
  const auto value = Elements::of(host_view(t)).get<double>(0);
  return t.type == Type::i64 && std::abs(value) >= 0x1p53 ? std::nullopt : std::optional{value};
}

template <class Number>
std::vector<Number> Builder::values(const Tensor& t) {
  if (!is_constant(t))
    fail("it needs the values of an array of shape {}, which are not known before the network runs", describe(t.shape));
  if (t.size() > kMostEntries) fail("it has a list of {} values", t.size());
  if (std::is_integral_v<Number> && !is_integral(t.type))
    fail("it has a list of {}; expected integers", name_of(t.type));
  std::vector<Number> list(t.size());
  const View view = host_view(t);
  for (Index i = 0; i < std::ssize(list); ++i) {
    Index at = 0, rest = i;
    for (int d = t.rank() - 1; d >= 0; rest /= t.shape[d--]) at += rest % t.shape[d] * t.strides[d];
    list[i] = Elements::of(view).get<Number>(at);
  }
  return list;
}
template std::vector<Index> Builder::values(const Tensor&);
template std::vector<double> Builder::values(const Tensor&);

// What would grow large by broadcasting, or by its own size, is left to the run.
Tensor Builder::result(Type type, const Shape& shape, const std::vector<Tensor>& inputs) {
  const Index size = checked_size(shape);
  Index held = 0, largest = size;
  bool folds = size <= 64 || size * size_of(type) <= room_;
  for (const Tensor& t : inputs)
    if (t) folds &= is_constant(t), held += t.distinct().size(), largest = greater(largest, t.size());
  return folds && largest <= 2 * held + kSmall ? blank_constant(type, shape) : scratch(type, shape);
}

void Builder::emit(Step step) {
  if (step.out[0].size() == 0) return;
  if (is_constant(step.out[0])) return fold(step);
  if (program.steps.size() > kMostEntries) fail("the plan has more than {} steps", kMostEntries);
  makers_[step.out[0].storage] = program.steps.size();
  program.steps.push_back(std::move(step));
}

Tensor Builder::compute(Operation operation, const std::vector<Tensor>& inputs, Type type, const Shape& shape) {
  const Tensor out = result(type, shape, inputs);
  emit({std::move(operation), inputs, {out}});
  return out;
}

void Builder::fold(const Step& step) {
  std::vector<View> views;
  for (const auto* list : {&step.in, &step.out})
    for (const Tensor& t : *list) views.push_back(host_view(t));
  const Buffer flag{host_, Type::i32, {1}};
  auto* fault = new (flag.data()) std::int32_t{0};
  Call{host_, "network"}.run_portable(
      [&](const Launch& on_host, Pass& pass) { step.run(views.data(), on_host, pass, fault); });
  if (*fault) fail("an index is out of range");
}

}  // namespace ferry::network
