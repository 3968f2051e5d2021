// The operators on arrays of any rank, in f32. Each sample of a batch is on its own, so one of them is checked.
#include <ferry/gather.hpp>
#include <ferry/norm.hpp>

#include "benchmarks/case.hpp"
#include "ops/common/shapes.hpp"
#include "tests/reference/tensors.hpp"

namespace ferry::bench {
namespace {

using reference::Bounded;

struct Sampled {
  std::function<void(Context&, const View& x, const View& extra, const View& out)> apply;
  std::function<Bounded(const Array& x, const Array& extra, const Shape& out)> exact;
};

Index elements(const Shape& shape) { return View{nullptr, Type::f32, shape}.size(); }

Bounded exactly(const Array& array) {
  Bounded result{array.size()};
  return result.values = array.values, result;
}

// `extra` is the shape of a positive array that all samples share.
Case batch_case(const std::string& name, Index batch, const Shape& in, const Shape& extra, const Shape& out,
                double flops_an_output, const Sampled& op) {
  return {name + "/f32", 4.0 * batch * (elements(in) + elements(out)), flops_an_output * batch * elements(out),
          [=](Data& d, Index sets) {
            const View x = d.normal(Type::f32, joined({sets, batch}, in)),
                       y = d.output(Type::f32, joined({sets, batch}, out));
            const View shared = d.normal(Type::f32, extra, 0.1f, 1);
            const auto last = [=, &d](const View& all) { return d.fetch(all[0].slice(0, batch - 1, 1)); };
            return Work{[=, &d](Index s) { op.apply(d.ctx, x[s], shared, y[s]); },
                        [=, &d] { return worst_ratio(last(y), op.exact(last(x), d.fetch(shared), joined({1}, out))); }};
          },
          Type::f32};
}

Case where_case(Index count) {
  return {
      "where/f32", 13.0 * count, 0,
      [=](Data& d, Index sets) {
        const View a = d.normal(Type::f32, {sets, count}), b = d.normal(Type::f32, a.extents()),
                   out = d.output(Type::f32, a.extents());
        const View larger = d.keep<Buffer>(d.ctx, Type::boolean, a.extents());
        binary(d.ctx, Binary::greater, a, b, larger);
        const auto some = [=, &d](const View& all) { return d.fetch(all[0].slice(0, count - count / 16, count / 16)); };
        return Work{
            [=, &d](Index s) { where(d.ctx, larger[s], a[s], b[s], out[s]); },
            [=] { return worst_ratio(some(out), reference::binary(Binary::maximum, some(a), some(b), {count / 16})); }};
      },
      Type::f32};
}

// Six edges a node, to random nodes.
Case graph_case(bool scatters, Index nodes) {
  const Index edges = 6 * nodes, width = 64;
  return {scatters ? "scatter_add/f32" : "gather/f32", 4.0 * width * (edges + nodes) + 4.0 * edges,
          double(scatters * edges * width),
          [=](Data& d, Index sets) {
            Array targets{Type::i32, {edges, 1}};
            for (double& target : targets.values) target = double(d.random() % nodes);
            const View indices = d.from(targets), table = d.normal(Type::f32, {sets, nodes, width}),
                       listed = d.normal(Type::f32, {sets, edges, width});
            const auto call = [=, &d](Index s) {
              scatters ? scatter_add(d.ctx, listed[s], 0, indices, table[s])
                       : gather(d.ctx, table[s], 0, indices, listed[s]);
            };
            // A scatter adds to what is there, so the check makes a call of its own.
            const auto error = [=, &d] {
              const Array before = d.fetch(table[0]);
              call(0);
              const Array terms = d.fetch(listed[0]);
              return scatters
                         ? worst_ratio(d.fetch(table[0]), exactly(reference::scatter_add(terms, 0, targets, before)))
                         : worst_ratio(terms, exactly(reference::gather(before, 0, targets, terms.shape)));
            };
            return Work{call, error};
          },
          Type::f32};
}

}  // namespace

void add_tensor_cases(std::vector<Case>& cases, const Widths& w) {
  const Index batch = w.scaled(256), c = w.heads, n = w.divisor > 1 ? 6 : 48;
  const Shape grid{c, n, n}, fine{c, 2 * n, 2 * n}, coarse{c, n / 2, n / 2};
  static constexpr Window kSame{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {}, 1}, kHalving{{2, 2}, {2, 2}, {}, {1, 1}, {}, 1};
  const auto add = [&](const char* name, const Shape& extra, const Shape& out, double flops, const Sampled& op) {
    cases.push_back(batch_case(name, batch, grid, extra, out, flops, op));
  };
  add("convolve", {c, c, 3, 3}, grid, 18.0 * c,
      {[](auto& ctx, auto x, auto f, auto out) { convolve(ctx, x, f, {}, kSame, Activation::relu, out); },
       [](auto x, auto f, auto out) { return reference::convolve(x, f, {}, kSame, Activation::relu, out, false); }});
  add("convolve_transposed", {c, c, 2, 2}, fine, 2.0 * c,
      {[](auto& ctx, auto x, auto f, auto out) {
         convolve_transposed(ctx, x, f, {}, kHalving, Activation::identity, out);
       },
       [](auto x, auto f, auto out) {
         return reference::convolve(x, f, {}, kHalving, Activation::identity, out, true);
       }});
  add("pool", {1}, coarse, 4,
      {[](auto& ctx, auto x, auto, auto out) { pool(ctx, Pooling::max, x, kHalving, out); },
       [](auto x, auto, auto out) { return reference::pool(Pooling::max, x, kHalving, out); }});
  add("resize", {1}, fine, 8,
      {[](auto& ctx, auto x, auto, auto out) { resize(ctx, Interpolation::linear_cells, x, out); },
       [](auto x, auto, auto out) { return reference::resize(Interpolation::linear_cells, x, out); }});
  add("group_norm", {c}, grid, 7,
      {[](auto& ctx, auto x, auto v, auto out) { group_norm(ctx, x, 4, v, v, 1e-5, out); },
       [](auto x, auto v, auto) { return reference::group_norm(x, 4, v, v, 1e-5); }});
  add("instance_norm", {c}, grid, 7,
      {[](auto& ctx, auto x, auto v, auto out) { instance_norm(ctx, x, v, v, 1e-5, out); },
       [](auto x, auto v, auto) { return reference::group_norm(x, v.size(), v, v, 1e-5); }});
  add("batch_norm", {c}, grid, 4,
      {[](auto& ctx, auto x, auto v, auto out) { batch_norm(ctx, x, v, v, v, v, 1e-5, out); },
       [](auto x, auto v, auto) { return reference::batch_norm(x, v, v, v, v, 1e-5); }});
  add("reduce_over", {1}, {1, n, n}, double(c),
      {[](auto& ctx, auto x, auto, auto out) { reduce_over(ctx, Reduction::mean, x, out); },
       [](auto x, auto, auto out) { return reference::reduce_over(Reduction::mean, x, out); }});
  add("unary", {1}, grid, 8,
      {[](auto& ctx, auto x, auto, auto out) { unary(ctx, Unary::sigmoid, x, out); },
       [](auto x, auto, auto) { return reference::unary(Unary::sigmoid, x); }});
  add("binary", {c, 1, 1}, grid, 1,
      {[](auto& ctx, auto x, auto v, auto out) { binary(ctx, Binary::multiply, x, v, out); },
       [](auto x, auto v, auto out) { return reference::binary(Binary::multiply, x, v, out); }});
  const auto turned = [](const Array& x, const Array&, const Shape& out) {
    Array result = x;
    for (Index i = 0; i < x.size(); ++i) {
      Shape at = reference::subscripts(out, i);
      std::swap(at[2], at[3]), result.values[i] = x.values[reference::number_of(out, at)];
    }
    return exactly(result);
  };
  add("copy", {1}, grid, 0, {[](auto& ctx, auto x, auto, auto out) { copy(ctx, x.transpose(2, 3), out); }, turned});
  cases.insert(cases.end(), {where_case(batch * elements(grid)), graph_case(false, w.scaled(100000)),
                             graph_case(true, w.scaled(100000))});
}

}  // namespace ferry::bench
