#include <ferry/arithmetic.hpp>

#include "offload/call.hpp"
#include "ops/arithmetic/formula.hpp"
#include "ops/common/elements.hpp"
#include "ops/common/shapes.hpp"

namespace ferry {
namespace {

constexpr auto kReals = {Type::f64, Type::f32, Type::bf16};
constexpr auto kNumbers = {Type::f64, Type::f32, Type::bf16, Type::i32, Type::i64, Type::boolean};
constexpr auto kConvertible = {Type::f64,       Type::f32, Type::bf16, Type::f16,    Type::e4m3,
                               Type::e4m3_fnuz, Type::i32, Type::i64,  Type::boolean};

ConstView broadcast(const Call& call, std::string_view name, const ConstView& view, const View& out) {
  const auto strides = broadcast_strides(view.extents(), view.strides(), out.extents());
  if (!strides)
    call.require(false, "{} has shape {}, which does not broadcast to out's {}", name, describe(view.extents()),
                 describe(out.extents()));
  return {view.data(), view.type(), out.extents(), *strides};
}

void run_map(Call& call, const MapCall& map) { call.run(map, map_omp); }

}  // namespace

void unary(Context& ctx, Unary operation, ConstView x, View out) {
  using enum Unary;
  Call call{ctx, "unary"};
  call.require(operation >= identity && operation <= logical_not, "the operation {} is unknown", int(operation));
  const bool exact = operation <= relu || (operation >= negate && operation <= sign) || operation == logical_not;
  call.any_rank("x", x, exact ? kNumbers : kReals);
  call.any_rank("out", out, {operation >= is_nan ? Type::boolean : x.type()});
  call.writes("out", {"x"});
  run_map(call,
          {Formula::of({Term::of(0), operation}), arithmetic_type(x.type()), {broadcast(call, "x", x, out)}, out});
}

void binary(Context& ctx, Binary operation, ConstView a, ConstView b, View out) {
  Call call{ctx, "binary"};
  call.require(operation >= Binary::add && operation <= Binary::logical_or, "the operation {} is unknown",
               int(operation));
  call.any_rank("a", a, kNumbers);
  call.any_rank("b", b, {a.type()});
  call.any_rank("out", out, {operation >= Binary::equal ? Type::boolean : a.type()});
  call.writes("out", {"a", "b"});
  run_map(call, {Formula::of({Term::of(0), Term::of(1), operation}),
                 arithmetic_type(a.type()),
                 {broadcast(call, "a", a, out), broadcast(call, "b", b, out)},
                 out});
}

void where(Context& ctx, ConstView condition, ConstView a, ConstView b, View out) {
  Call call{ctx, "where"};
  call.any_rank("condition", condition, {Type::boolean});
  call.any_rank("a", a, kNumbers);
  call.any_rank("b", b, {a.type()});
  call.any_rank("out", out, {a.type()});
  call.writes("out", {"a", "b"});
  run_map(call,
          {Formula::of({Term::of(0), Term::of(1), Term::of(2), Term::select}),
           arithmetic_type(a.type()),
           {broadcast(call, "condition", condition, out), broadcast(call, "a", a, out), broadcast(call, "b", b, out)},
           out});
}

void copy(Context& ctx, ConstView x, View out) {
  Call call{ctx, "copy"};
  call.any_rank("x", x, kConvertible);
  call.any_rank("out", out, kConvertible);
  call.writes("out", {"x"});
  const ConstView from = broadcast(call, "x", x, out);
  if (call.run_tuned(CopyCall{from, out})) return;
  call.run_portable([&](const Launch& launch) { copy_omp(launch, from, out); });
}

}  // namespace ferry
