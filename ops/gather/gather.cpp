#include <ferry/gather.hpp>

#include "offload/call.hpp"
#include "ops/common/shapes.hpp"
#include "ops/gather/kernels.hpp"

namespace ferry {
namespace {

// Gives the indices with the rank of the array that they go through.
ConstView check_indexing(Call& call, Call::Types types, const ConstView& x, Index axis, ConstView indices,
                         const View& out, const Shape& listed) {
  call.any_rank("x", x, types);
  call.require(axis >= 0 && axis < x.rank(), "axis is {}; expected 0 to {}", axis, x.rank() - 1);
  const int d = int(axis);
  call.strided("out", out, {x.type()}, spliced(x.extents(), d, 1, {kAny}));
  Shape shape = indices.rank() == 1 ? Shape{listed[d]} : listed;
  for (int i = 0; indices.rank() > 1 && i < lesser(indices.rank(), x.rank()); ++i)
    if (i != d && indices.extent(i) == 1) shape[i] = 1;
  call.strided("indices", indices, {Type::i32, Type::i64}, shape);
  call.writes("out");
  if (indices.rank() > 1) return indices;
  return {indices.data(), indices.type(), spliced(repeated(x.rank(), 1), d, 1, shape),
          spliced(repeated(x.rank(), 0), d, 1, indices.strides())};
}

ConstView spread_to(const ConstView& view, const Shape& shape) {
  return {view.data(), view.type(), shape, *broadcast_strides(view.extents(), view.strides(), shape)};
}

}  // namespace

void gather(Context& ctx, ConstView x, Index axis, ConstView indices, View out) {
  Call call{ctx, "gather"};
  indices = check_indexing(call, {Type::f64, Type::f32, Type::bf16, Type::i32, Type::i64, Type::boolean}, x, axis,
                           indices, out, out.extents());
  const int d = int(axis);
  const GatherCall arguments{{x.data(), x.type(), out.extents(), spliced(x.strides(), d, 1, {0})},
                             spread_to(indices, out.extents()),
                             x.extent(d),
                             x.stride(d),
                             out};
  call.run(arguments, gather_omp);
}

void scatter_add(Context& ctx, ConstView x, Index axis, ConstView indices, View out) {
  Call call{ctx, "scatter_add"};
  indices = check_indexing(call, {Type::f64, Type::f32, Type::bf16, Type::i32, Type::i64}, x, axis, indices, out,
                           x.extents());
  const int d = int(axis), last = x.rank() - 1;
  call.require(greater(x.extent(d), out.extent(d)) <= INT32_MAX, "the axis has {} entries; expected fewer than 2^31",
               greater(x.extent(d), out.extent(d)));
  x = x.transpose(d, last), indices = indices.transpose(d, last), out = out.transpose(d, last);
  call.run_portable([&](const Launch& launch, Pass& pass) {
    const auto keys = [&] { return View{pass.carver.take<Index>(indices.size(), 1), Type::i64, indices.extents()}; };
    const View order = keys(), spare = keys();
    if (!pass.launches || x.size() == 0) return;
    sort_omp(launch, {indices, out.extent(last), order, spare});
    scatter_omp(launch, {Joining::add, out, x, spread_to(order, x.extents()), out});
  });
}

}  // namespace ferry
