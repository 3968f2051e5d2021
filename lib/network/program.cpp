#include "lib/network/program.hpp"

#include <algorithm>

#include "ops/attention/multi_head.hpp"
#include "ops/gemm/kernels.hpp"
#include "ops/layers/perceptron.hpp"
#include "ops/layers/recurrence.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry::network {
namespace {

// Kernels that take a pass are gone through while it only sizes the workspace, too.
struct Kernels {
  void operator()(std::monostate) const {}
  void operator()(const op::Product& p) const {
    gemm_omp(launch, prepared({p.alpha, v[0], v[1], 0, v[4], v[2], v[3], p.activation}), pass);
  }
  void operator()(const op::Convolution& c) const {
    convolve_omp(launch, {v[0], v[1], v[2], v[3], v[4], c.slides, c.mode, c.transposed, c.activation}, pass);
  }
  void operator()(const op::Reduce& r) const { reduce_over_omp(launch, r.reduction, v[0], v[1], pass); }
  void operator()(const op::Moments& m) const { moments_omp(launch, v[0], m.eps, v[1], v[2], pass); }
  void operator()(const op::Attention& a) const {
    multi_head_omp(launch, {v[0], v[1], v[2], a.scale, a.causal, v[3]}, pass);
  }
  void operator()(const auto& kind) const {
    if (pass.launches) start(kind);
  }

  void start(const op::Map& m) const {
    MapCall call{m.formula, m.arithmetic, {}, v[inputs]};
    std::copy_n(v, inputs, call.inputs.begin());
    map_omp(launch, call);
  }
  void start(const op::Pool& p) const { pool_omp(launch, {p.pooling, v[0], p.slides, v[1]}); }
  void start(const op::Resize& r) const { resize_omp(launch, {v[0], r.spacings, v[1], r.cubic}); }
  void start(op::Softmax) const { softmax_omp(launch, v[0], v[1]); }
  void start(const op::Norm& n) const {
    if (v[0].type() == Type::f64) return norm_f64_omp(launch, v[0], {}, v[1], v[2], n.eps, v[3]);
    v[2] ? layer_norm_omp(launch, v[0], v[1], v[2], float(n.eps), v[3])
         : rms_norm_omp(launch, v[0], {}, v[1], float(n.eps), v[3]);
  }
  void start(const op::Gather& g) const {
    const ConstView x{v[0].data(), v[0].type(), v[2].extents(), spliced(v[0].strides(), g.axis, 1, {0})};
    gather_omp(launch, {x, v[1], v[0].extent(g.axis), v[0].stride(g.axis), v[2], fault});
  }
  void start(const op::Sort& s) const { sort_omp(launch, {v[0], s.extent, v[1], v[2], fault}); }
  void start(const op::Scatter& s) const { scatter_omp(launch, {s.joining, v[0], v[1], v[2], v[3]}); }
  void start(const op::Perceptron& p) const {
    perceptron_omp(launch, {v[0], static_cast<const PerceptronStage*>(v[1].data()),
                            v[1].bytes() / Index(sizeof(PerceptronStage)), p.widest, p.weight_count, v[2], v[3]});
  }
  void start(const op::Recurrence& r) const {
    recurrence_omp(launch, {{v[7], v[8], v[0], v[1], v[2], v[3], v[4]},
                            v[5],
                            static_cast<const Assignment*>(v[6].data()),
                            v[6].bytes() / Index(sizeof(Assignment)),
                            r.reversed});
  }

  const View* v;
  std::size_t inputs;
  const Launch& launch;
  Pass& pass;
  std::int32_t* fault;
};

}  // namespace

bool Step::is_legal() const {
  const auto all_runs = [](const std::vector<Tensor>& list) { return std::ranges::all_of(list, &Tensor::has_runs); };
  if (as<op::Softmax>() || as<op::Norm>() || as<op::Attention>()) return all_runs(in) && all_runs(out);
  if (as<op::Convolution>()) return in[0].has_runs();
  if (as<op::Moments>()) return out[0].contiguous() && out[1].contiguous();
  if (as<op::Recurrence>())
    return all_runs(out) && in[5].contiguous() &&
           std::ranges::all_of(in, [](const Tensor& t) { return t.distinct().has_runs(); });
  return true;
}

void Step::run(const View* views, const Launch& launch, Pass& pass, std::int32_t* fault) const {
  std::visit(Kernels{views, in.size(), launch, pass, fault}, operation);
}

// A dimension of one entry gets the stride that kernels expect of it.
View view_at(const Tensor& t, void* base) {
  if (!t) return {};
  void* address = base ? static_cast<std::byte*>(base) + t.offset * size_of(t.type) : nullptr;
  if (t.rank() == 0) return {address, t.type, {1}};
  Shape strides = t.strides;
  for (int d = t.rank() - 1; d >= 0; --d)
    if (t.shape[d] == 1) strides[d] = d + 1 < t.rank() ? strides[d + 1] * t.shape[d + 1] : 1;
  return {address, t.type, t.shape, strides};
}

}  // namespace ferry::network
