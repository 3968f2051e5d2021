// Makes a program from operations on whole arrays. One whose inputs are all constant is carried out at once, on the
// host, so the arithmetic of shapes leaves no step. Each throws Error if its arguments do not suit one another.
#pragma once

#include "lib/network/program.hpp"
#include "ops/common/elements.hpp"

namespace ferry::network {

/// Arithmetic on f16 is done in f32, and held so.
constexpr Type held_type(Type type) { return type == Type::f16 ? Type::f32 : type; }

class Builder {
 public:
  /// `launch` is that of the device that will run it. Folding stops once it has made `room` bytes of constants.
  Builder(Context& host, const Launch& launch, Index room) : launch(launch), host_(host), room_(room) {}

  Tensor port(Storage::Role role, int number, const ConstView& view, bool is_scalar);
  Tensor constant(const Literal& literal);
  /// With the value `entry(i)` at i.
  Tensor constant(Type type, Index count, const std::function<double(Index)>& entry);
  Tensor constant(std::span<const Index> integers);
  /// As an array of i64.
  Tensor constant(std::span<const std::byte> bytes);
  /// 0 up to `end`, as i64.
  Tensor count(Index end) {
    return constant(Type::i64, end, [](Index i) { return double(i); });
  }
  Tensor scalar(Type type, double value) {
    return constant(type, 1, [=](Index) { return value; }).entry(0, 0);
  }

  bool is_constant(const Tensor& t) const { return program.storages[t.storage].role == Storage::constant; }
  /// The value of a constant whose elements are all one and the same.
  std::optional<double> uniform(const Tensor& t) const;
  /// Of a constant, in row-major order.
  template <class Number>
  std::vector<Number> values(const Tensor& t);

  Tensor scratch(Type type, const Shape& shape) { return add({Storage::scratch, type, checked_size(shape)}, shape); }
  /// An array for the output of steps with these inputs: a constant, if they can be folded.
  Tensor result(Type type, const Shape& shape, const std::vector<Tensor>& inputs);
  void emit(Step step);
  /// Both, for a step with one output.
  Tensor compute(Operation operation, const std::vector<Tensor>& inputs, Type type, const Shape& shape);
  /// The step that makes exactly this array, if it is of that kind.
  template <class Kind>
  const Step* maker(const Tensor& t) const {
    const auto found = makers_.find(t.storage);
    const Step* step = found == makers_.end() ? nullptr : &program.steps[found->second];
    return step && step->as<Kind>() && t.contiguous() && t.size() == step->out[0].size() &&
                   t.size() == program.storages[t.storage].size
               ? step
               : nullptr;
  }

  /// Inputs are broadcast. They have one type, but for booleans, and so has the result unless it is given.
  Tensor map(std::vector<Term> terms, std::vector<Tensor> inputs, std::optional<Type> type = std::nullopt);
  Tensor apply(Unary operation, const Tensor& x);
  Tensor apply(Binary operation, const Tensor& a, const Tensor& b);
  Tensor apply(Binary operation, const Tensor& a, double b) { return apply(operation, a, scalar(a.type, b)); }
  Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);
  void copy(const Tensor& from, const Tensor& to);
  Tensor cast(const Tensor& x, Type type);
  Tensor contiguous(const Tensor& x);
  Tensor with_runs(const Tensor& x) { return x.has_runs() ? x : contiguous(x); }
  Tensor reshape(const Tensor& x, const Shape& shape);
  /// With the dimensions before `axis` as one, and the rest as another.
  Tensor matrix(const Tensor& x, int axis);
  Tensor concatenate(const std::vector<Tensor>& parts, int axis);
  /// `indices` has x's rank, and is broadcast in the other dimensions.
  Tensor gather(const Tensor& x, int axis, const Tensor& indices);
  /// Entries `index(0)` up to `index(count)` of the axis.
  Tensor pick(const Tensor& x, int axis, Index count, const std::function<double(Index)>& index);
  /// The order of each line of indices along the last dimension.
  Tensor sort(const Tensor& indices, Index extent);
  /// Over the dimensions whose bits are set, which are kept with the extent 1.
  Tensor reduce(Reduction reduction, const Tensor& x, unsigned axes);
  /// Batch dimensions are broadcast.
  Tensor multiply(const Tensor& a, const Tensor& b);

  /// An array and its margins.
  struct Padded {
    Tensor inner;
    Shape before, after;
    Padding mode;
  };
  Tensor pad(const Padded& padded, const Tensor& fill = {});
  /// What `pad` made this from, if it was given no fill but zero.
  const Padded* padding_of(const Tensor& t) const;

  const Launch launch;
  Program program;

 private:
  Tensor add(Storage storage, const Shape& shape);
  Tensor blank_constant(Type type, const Shape& shape);
  View host_view(const Tensor& t) const { return t ? view_at(t, program.storages[t.storage].values->data()) : View{}; }
  void fold(const Step& step);

  Context& host_;
  Index room_;
  std::map<int, std::size_t> makers_;  // the last step that writes each storage
  std::map<int, std::pair<Tensor, Padded>> paddings_;
  std::multimap<int, std::tuple<Tensor, Index, Tensor>> orders_;
};

}  // namespace ferry::network
