#include <algorithm>
#include <cmath>

#include "lib/network/operators/site.hpp"
#include "offload/files/file.hpp"

namespace ferry::network {
namespace {

Tensor lower_matmul(Site& s) {
  const Tensor &a = s[0], &b = s[1];
  if (a.rank() == 0 || b.rank() == 0) fail("it cannot multiply a scalar");
  Tensor c = s.b.multiply(a.rank() == 1 ? a.unsqueezed(0) : a, b.rank() == 1 ? b.unsqueezed(1) : b);
  if (a.rank() == 1) c = c.entry(c.rank() - 2, 0);
  return b.rank() == 1 ? c.entry(c.rank() - 1, 0) : c;
}

Tensor lower_gemm(Site& s) {
  const int rank = s.real(0, 1).rank();
  if (s[1].rank() != 2) fail("its input 1 has the shape {}; expected a matrix", describe(s[1].shape));
  if (rank > 1 && s.integer("transA", 0)) s.in[0] = s[0].transposed(rank - 2, rank - 1);
  if (s.integer("transB", 0)) s.in[1] = s[1].transposed(0, 1);
  const auto scaled = [&](const Tensor& t, const char* factor) {
    return s.number(factor, 1) == 1 ? t
                                    : s.b.map({Term::of(0), Term::number(s.number(factor, 1)), Binary::multiply}, {t});
  };
  const Tensor c = scaled(lower_matmul(s), "alpha");
  return s.has(2) && s.number("beta", 1) != 0 ? s.b.apply(Binary::add, c, scaled(s[2], "beta").broadcast(c.shape)) : c;
}

// With a mask, or where queries and keys would not line up under a causal one, it is spelt out.
Tensor lower_attention(Site& s) {
  Builder& b = s.b;
  const bool joined_heads = s.real(0, 3).rank() == 3, causal = s.integer("is_causal", 0);
  const auto heads_of = [&](int input, const char* count) {
    if (s.alike(input).rank() != 4 - joined_heads)
      fail("its input {} has the shape {}", input, describe(s[input].shape));
    return b.with_runs(joined_heads ? s[input].split(2, s.integer(count)) : s[input].transposed(1, 2));
  };
  const Tensor q = heads_of(0, "q_num_heads"), k = heads_of(1, "kv_num_heads"), v = heads_of(2, "kv_num_heads");
  if (part_of(k.shape, 0, 3) != part_of(v.shape, 0, 3) || k.shape[0] != q.shape[0] || k.last() != q.last())
    fail("its keys and values do not suit its queries");
  const Tensor grouped = q.split(2, k.shape[2]);
  const double scale = s.number("scale", 1 / std::sqrt(double(greater<Index>(q.last(), 1))));
  const Index queries = q.shape[1], keys = k.shape[1];
  Tensor out;
  if (!s.has(3) && (!causal || queries == keys) && lesser(q.size(), k.size()) > 0 && std::isfinite(float(scale))) {
    out = b.scratch(q.type, spliced(q.shape, 3, 1, {v.last()}));
    b.emit({op::Attention{scale, causal}, {q, k, v}, {out}});
  } else {
    const Shape shape{q.shape[0], q.shape[2], queries, keys};
    const Tensor products = b.multiply(grouped.moved(1, 3), k.moved(1, 3).unsqueezed(2)),
                 hidden = b.scalar(q.type, -kInfinity);
    Tensor scores = b.apply(Binary::multiply, b.reshape(products, shape), scale);
    if (s.has(3)) {
      Tensor mask = s[3].type == Type::boolean ? b.where(s[3], b.scalar(q.type, 0), hidden) : b.cast(s[3], q.type);
      const Shape none = repeated(mask.rank(), 0);
      if (mask.rank() > 0 && mask.last() < keys)
        mask = b.pad({mask, none, spliced(none, mask.rank() - 1, 1, {keys - mask.last()}), Padding::zeros}, hidden);
      scores = b.apply(Binary::add, scores, mask.broadcast(shape));
    }
    if (causal)
      scores = b.where(b.apply(Binary::less_equal, b.count(keys), b.count(queries).unsqueezed(1)), scores, hidden);
    const Tensor rows = b.with_runs(b.matrix(scores, 3)),
                 weights = b.reshape(b.compute(op::Softmax{}, {rows}, q.type, rows.shape), products.shape);
    out = b.reshape(b.multiply(weights, v.transposed(1, 2).unsqueezed(2)), spliced(shape, 3, 1, {v.last()}))
              .transposed(1, 2);
  }
  return joined_heads ? b.reshape(out, {q.shape[0], queries, checked_size({q.shape[2], v.last()})})
                      : out.transposed(1, 2);
}

// An array with a letter for each dimension. Those of an ellipsis are digits, counted from its end.
struct Labelled {
  bool has(char label) const { return labels.find(label) != labels.npos; }
  Index extent(char label) const { return has(label) ? tensor.shape[int(labels.find(label))] : 1; }
  // With these dimensions in this order. Any that it lacks have the extent 1.
  Tensor arranged(const std::string& order) const {
    Tensor t{tensor.storage, tensor.type, repeated(int(order.size()), 1), repeated(int(order.size()), 0),
             tensor.offset};
    for (int d = 0; d < tensor.rank(); ++d) {
      const auto place = order.find(labels[d]);
      if (place == order.npos || tensor.shape[d] == 1) continue;
      if (t.shape[int(place)] != 1 && t.shape[int(place)] != tensor.shape[d])
        fail("the diagonal of {} is not square", describe(tensor.shape));
      t.shape[int(place)] = tensor.shape[d], t.strides[int(place)] += tensor.strides[d];
    }
    return t;
  }

  Tensor tensor;
  std::string labels;
};

std::string expand_ellipsis(std::string labels, int count) {
  if (const auto dots = labels.find("..."); dots != labels.npos)
    labels.replace(dots, 3, std::string{"76543210"}.substr(8 - std::clamp(count, 0, 8)));
  return labels;
}

std::string labels_where(const std::string& labels, const std::function<bool(char)>& holds) {
  std::string result;
  for (const char label : labels)
    if (holds(label) && result.find(label) == result.npos) result += label;
  return result;
}

// Takes diagonals, and sums over the labels that nothing else needs.
Labelled keeping(Builder& b, const Labelled& x, const std::string& needed) {
  const auto is_needed = [&](char label) { return needed.find(label) != needed.npos; };
  const std::string kept = labels_where(x.labels, is_needed),
                    all = kept + labels_where(x.labels, std::not_fn(is_needed));
  const Tensor t = x.arranged(all);
  return {all == kept ? t
                      : b.reshape(b.reduce(Reduction::sum, t, axes_from(int(kept.size()))),
                                  part_of(t.shape, 0, int(kept.size()))),
          kept};
}

Labelled contract(Builder& b, const Labelled& left, const Labelled& right, const std::string& needed) {
  const Labelled x = keeping(b, left, needed + right.labels), y = keeping(b, right, needed + left.labels);
  const auto shared = [&](bool kept) {
    return labels_where(x.labels, [&](char c) { return y.has(c) && (needed.find(c) != needed.npos) == kept; });
  };
  const std::string batch = shared(true), inner = shared(false);
  const std::string rows = labels_where(x.labels, [&](char c) { return !y.has(c); }),
                    columns = labels_where(y.labels, [&](char c) { return !x.has(c); });
  const auto shape = [&](const std::string& labels) {
    Shape extents = repeated(int(labels.size()), 1);
    for (int d = 0; d < extents.rank(); ++d) extents[d] = common_shape({x.extent(labels[d])}, {y.extent(labels[d])})[0];
    return extents;
  };
  const auto matrices = [&](const Labelled& t, const std::string& down, const std::string& across) {
    return b.reshape(t.arranged(batch + down + across).broadcast(shape(batch + down + across)),
                     joined(shape(batch), {checked_size(shape(down)), checked_size(shape(across))}));
  };
  return {b.reshape(b.multiply(matrices(x, rows, inner), matrices(y, inner, columns)), shape(batch + rows + columns)),
          batch + rows + columns};
}

// From left to right, two operands at a time.
Tensor lower_einsum(Site& s) {
  std::string equation = s.text("equation", ""), all;
  std::erase(equation, ' ');
  const auto refuse = [&] { fail("the equation \"{}\" does not suit its inputs", excerpt(equation)); };
  const std::size_t arrow = lesser(equation.find("->"), equation.size());
  std::vector<Labelled> operands;
  int dotted = 0;
  for (std::size_t first = 0, end = 0; first <= arrow; first = end + 1) {
    end = lesser(equation.find(',', first), arrow);
    const Tensor t = s.alike(operands.size());
    const std::string term = equation.substr(first, lesser<std::size_t>(end - first, 16)),
                      labels = expand_ellipsis(term, t.rank() + 3 - int(term.size()));
    if (std::ssize(labels) != t.rank()) refuse();
    if (labels != term) dotted = greater(dotted, t.rank() + 3 - int(term.size()));
    operands.push_back({t, labels}), all += labels;
  }
  std::string once = labels_where(all, [&](char c) { return c > '9' && std::ranges::count(all, c) == 1; });
  std::ranges::sort(once);
  const std::string result =
      expand_ellipsis(arrow < equation.size() ? equation.substr(arrow + 2) : "..." + once, dotted);
  if (operands.size() != s.in.size() || labels_where(result, [&](char c) { return all.find(c) != all.npos; }) != result)
    refuse();
  Labelled product = operands[0];
  all.erase(0, product.labels.size());
  for (const Labelled& next : std::span{operands}.subspan(1))
    product = contract(s.b, product, next, result + all.erase(0, next.labels.size()));
  return keeping(s.b, product, result).arranged(result);
}

}  // namespace

std::span<const Operator> product_operators() {
  static constexpr Operator kOperators[] = {
      {"MatMul", lower_matmul, 2},
      {"Gemm", lower_gemm, 3, 1, "alpha beta transA transB"},
      {"Attention", lower_attention, 4, 1,
       "is_causal scale q_num_heads kv_num_heads softcap=0 softmax_precision qk_matmul_output_mode left_window_size=-1 "
       "right_window_size=-1"},
      {"Einsum", lower_einsum, 16, 1, "equation"},
  };
  return kOperators;
}

}  // namespace ferry::network
