#include "offload/vulkan/shaders.hpp"
#include "ops/arithmetic/formula.hpp"
#include "ops/arithmetic/vulkan/arguments.h"
#include "ops/common/nest.hpp"
#include "ops/common/vulkan/views.hpp"
#include "ops/gather/kernels.hpp"

namespace ferry::vulkan {
namespace {

Decline run_strided(Pass& pass, StridedArguments a, const View& to, const ConstView& from, const ConstView& other) {
  const ConstView arrays[] = {to, from, other ? other : from};
  const auto nest = Nest<3>::of(to.extents(), {to.strides(), from.strides(), arrays[2].strides()});
  if (nest.rank > kLoops) return "it takes strides that come to five loops at most";
  a.to = pass.out(to), a.other = pass.in(other), a.count = to.size();
  a.from = a.job == kGather ? pass.in(from.data(), a.axis_extent > 0 ? -1 : 0) : pass.in(from);
  a.rank = int(nest.rank), a.to_type = int(to.type()), a.from_type = int(from.type()), a.size = int(size_of(to.type()));
  std::copy_n(nest.extents, kLoops, a.extents);
  for (int i = 0; i < 3 * kLoops; ++i)
    a.strides[i] = nest.strides[i / kLoops][i % kLoops] * size_of(arrays[i / kLoops].type());
  pass.run(shaders::strided, Pass::each(a.count), a);
  return nullptr;
}

}  // namespace

Decline copy(Pass& pass, const CopyCall& call) {
  const bool same = call.x.type() == call.out.type() && call.x.type() != Type::boolean;
  if (!same && greater(call.x.type(), call.out.type()) > Type::e4m3_fnuz)
    return "it converts only among f32, bf16, f16 and FP8";
  return run_strided(pass, {.job = same ? kMove : kConvert}, call.out, call.x, {});
}

Decline add(Pass& pass, const MapCall& call) {
  if (!std::ranges::equal(call.formula.words, Formula::of({Term::of(0), Term::of(1), Binary::add}).words) ||
      call.arithmetic != Type::f32)
    return "it only adds f32 or bf16";
  return run_strided(pass, {.job = kAdd}, call.out, call.inputs[0], call.inputs[1]);
}

Decline gather(Pass& pass, const GatherCall& call) {
  return run_strided(pass,
                     {.axis_extent = call.extent,
                      .axis_stride = call.stride * size_of(call.x.type()),
                      .job = kGather,
                      .index_size = int(size_of(call.indices.type()))},
                     call.out, call.x, call.indices);
}

}  // namespace ferry::vulkan
