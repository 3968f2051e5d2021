// The norms of arrays [batch, channels, ...].
#include <ferry/norm.hpp>

#include <vector>

#include "offload/call.hpp"
#include "ops/arithmetic/formula.hpp"
#include "ops/common/elements.hpp"
#include "ops/common/shapes.hpp"
#include "ops/reduce/kernels.hpp"

namespace ferry {
namespace {

void check_channels(Call& call, const ConstView& x, const ConstView& gain, const ConstView& bias, double eps,
                    const View& out) {
  call.any_rank("x", x, {Type::f64, Type::f32, Type::bf16});
  call.require(x.rank() >= 2 && x.rank() < Shape::kMaxRank, "x has rank {}; expected 2 to {}", x.rank(),
               Shape::kMaxRank - 1);
  if (gain) call.strided("gain", gain, {x.type()}, {x.extent(1)});
  if (bias) call.strided("bias", bias, {x.type()}, {x.extent(1)});
  call.positive("eps", float(eps));
  call.strided("out", out, {x.type()}, x.extents());
  call.writes("out", {"x"});
}

ConstView over_channels(const ConstView& vector, const ConstView& x) {
  if (!vector) return {};
  return {vector.data(), vector.type(), x.extents(), spliced(repeated(x.rank(), 0), 1, 1, vector.strides())};
}

// The inputs are x, the mean, what the scale is made from, the gain and the bias.
Formula normalising(std::initializer_list<Term> scaling, bool has_gain, bool has_bias) {
  std::vector<Term> terms{Term::of(0), Term::of(1), Binary::subtract, Term::of(2)};
  terms.insert(terms.end(), scaling);
  if (has_gain) terms.insert(terms.end(), {Term::of(3), Binary::multiply});
  if (has_bias) terms.insert(terms.end(), {Term::of(4), Binary::add});
  return Formula::of(terms).value();
}

void norm_groups(Call& call, const ConstView& x, Index groups, const ConstView& gain, const ConstView& bias, double eps,
                 const View& out) {
  const auto grouped = [&](const auto& view) { return view ? split(view, 1, groups) : view; };
  const ConstView in = grouped(x);
  const Type real = arithmetic_type(x.type());
  const Formula formula = normalising({Binary::multiply}, bool(gain), bool(bias));
  call.run_portable([&](const Launch& launch, Pass& pass) {
    const auto moment = [&] {
      return View{pass.carver.take<std::byte>(x.extent(0) * groups * size_of(real)), real,
                  joined({x.extent(0), groups}, repeated(x.rank() - 1, 1))};
    };
    const auto spread = [&](const View& view) {
      return ConstView{view.data(), real, in.extents(),
                       *broadcast_strides(view.extents(), view.strides(), in.extents())};
    };
    const View mean = moment(), scale = moment();
    moments_omp(launch, in, eps, mean, scale, pass);
    if (pass.launches)
      map_omp(launch,
              {formula,
               real,
               {in, spread(mean), spread(scale), grouped(over_channels(gain, x)), grouped(over_channels(bias, x))},
               grouped(out)});
  });
}

}  // namespace

void group_norm(Context& ctx, ConstView x, Index groups, ConstView gain, ConstView bias, double eps, View out) {
  Call call{ctx, "group_norm"};
  check_channels(call, x, gain, bias, eps, out);
  call.require(groups > 0 && x.extent(1) % groups == 0, "groups is {}; expected a divisor of the {} channels", groups,
               x.extent(1));
  norm_groups(call, x, groups, gain, bias, eps, out);
}

void instance_norm(Context& ctx, ConstView x, ConstView gain, ConstView bias, double eps, View out) {
  Call call{ctx, "instance_norm"};
  check_channels(call, x, gain, bias, eps, out);
  norm_groups(call, x, x.extent(1), gain, bias, eps, out);
}

void batch_norm(Context& ctx, ConstView x, ConstView mean, ConstView variance, ConstView gain, ConstView bias,
                double eps, View out) {
  Call call{ctx, "batch_norm"};
  check_channels(call, x, gain, bias, eps, out);
  call.strided("mean", mean, {x.type()}, {x.extent(1)});
  call.strided("variance", variance, {x.type()}, {x.extent(1)});
  const MapCall map{
      normalising({Term::number(eps), Binary::add, Unary::sqrt, Binary::divide}, bool(gain), bool(bias)),
      arithmetic_type(x.type()),
      {x, over_channels(mean, x), over_channels(variance, x), over_channels(gain, x), over_channels(bias, x)},
      out};
  call.run_portable([&](const Launch& launch) { map_omp(launch, map); });
}

}  // namespace ferry
