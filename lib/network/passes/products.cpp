// The passes over products.
#include <cmath>

#include "lib/network/passes/rewriter.hpp"

namespace ferry::network {
namespace {

// Of a map that only multiplies. A factor far from 1 may be there to keep the product in range.
std::optional<double> factor_of(const Step& step) {
  const std::vector<Term>& t = step.as<op::Map>()->terms;
  if (t.size() != 3 || t[0] != Term::of(0) || t[1].kind != Term::constant ||
      !(std::abs(std::log2(std::abs(t[1].value))) <= 16))
    return std::nullopt;
  return t[2] == Binary::multiply ? std::optional{t[1].value}
         : t[2] == Binary::divide ? std::optional{1 / t[1].value}
                                  : std::nullopt;
}

// Gives the number that the product then has.
int take_factors(Rewriter& r, int number) {
  Step product = r[number];
  double& alpha = std::get<op::Product>(product.operation).alpha;
  for (Tensor& operand : std::span{product.in}.first(2)) {
    const int before = r.writer<op::Map>(operand);
    const auto factor = before < 0 ? std::nullopt : factor_of(r[before]);
    if (const auto source = factor ? relocate(operand, r[before].in[0]) : std::nullopt)
      operand = *source, alpha *= *factor;
  }
  const int after = r.reader<op::Map>(product.out[0]);
  const auto factor = after < 0 ? std::nullopt : factor_of(r[after]);
  const auto scaling = factor ? r.seen_from(r[after], product.out[0]) : std::nullopt;
  if (scaling) product.out = scaling->out, alpha *= *factor, number = after;
  r.replace(number, product);
  return number;
}

// [.., rows, columns] as [batch, rows, heads, columns].
std::optional<Tensor> as_heads(const Tensor& t, const Shape& batch) {
  const Index heads = batch.rank() > 0 ? batch[batch.rank() - 1] : 1;
  const auto four = t.reshaped({checked_size(batch) / heads, heads, t.shape[t.rank() - 2], t.last()});
  return four ? std::optional{four->transposed(1, 2)} : std::nullopt;
}

void match_attention(Rewriter& r, int number) {
  const Step& last = r[number];
  const int softmax = r.writer<op::Softmax>(last.in[0]),
            first = softmax < 0 ? -1 : r.writer<op::Product>(r[softmax].in[0]);
  if (first < 0 || r.reader<op::Softmax>(r[first].out[0]) < 0 || r.reader<op::Product>(last.in[0]) < 0) return;
  const Tensor &scores = r[first].out[0], &weights = last.in[0];
  for (const Tensor& t : {scores, r[softmax].in[0], weights})
    if (!t.contiguous() || t.size() != scores.size() || t.size() != r.storage_of(t).size || t.last() != scores.last())
      return;
  if (weights.shape[weights.rank() - 2] != scores.shape[scores.rank() - 2] || last.as<op::Product>()->alpha != 1)
    return;
  const Shape batch = part_of(weights.shape, 0, weights.rank() - 2);
  const auto q = as_heads(r[first].in[0], batch),
             k = as_heads(r[first].in[1].transposed(scores.rank() - 2, scores.rank() - 1), batch);
  const auto v = as_heads(last.in[1], batch), out = as_heads(last.out[0], batch);
  if (!q || !k || !v || !out || v->storage == weights.storage) return;
  const Step attention{op::Attention{r[first].as<op::Product>()->alpha}, {*q, *k, *v}, {*out}};
  if (attention.is_legal()) r.replace(number, attention);
}

bool takes(Step& step, const Step& map) {
  const op::Map& m = *map.as<op::Map>();
  auto* product = std::get_if<op::Product>(&step.operation);
  Activation& activation = product ? product->activation : std::get<op::Convolution>(step.operation).activation;
  const bool active = activation != Activation::identity, ended = product && step.in[3];
  if (map.out[0].type != step.out[0].type || ended) return false;
  if (m.terms.size() == 2 && m.terms[1].kind == Term::unary && m.terms[1].index <= int(Activation::silu) && !active) {
    activation = Activation(m.terms[1].index);
  } else if (m.is({Term::of(0), Term::of(1), Binary::add}) || m.is({Term::of(1), Term::of(0), Binary::add})) {
    if (!product && (active || step.in[3])) return false;
    step.in[product && !active && !step.in[2] ? 2 : 3] = map.in[1];
  } else {
    return false;
  }
  step.out = map.out;
  return true;
}

}  // namespace

void find_attention(Rewriter& r) {
  for (int number = 0; number < r.count(); ++number) {
    if (r[number].as<op::Product>() && take_factors(r, number) == number) match_attention(r, number);
  }
}

// With one matrix for the whole batch, the batch joins the rows.
void flatten_batches(Builder& b) {
  for (Step& step : std::exchange(b.program.steps, {})) {
    if (step.as<op::Product>()) {
      Tensor &left = step.in[0], &right = step.in[1], &out = step.out[0];
      const int rank = out.rank();
      Index batch = checked_size(part_of(out.shape, 0, rank - 2)), m = out.shape[rank - 2];
      const Index n = out.last(), k = left.last();
      if (checked_size(part_of(right.distinct().shape, 0, rank - 2)) == 1 && out.contiguous()) {
        while (right.rank() > 2) right = right.entry(0, 0);
        m *= batch, batch = 1;
      }
      const Tensor target = out;
      const auto view = target.reshaped({batch, m, n});
      left = b.reshape(left, {batch, m, k}), right = b.reshape(right, {batch, k, n}),
      out = view ? *view : b.scratch(out.type, {batch, m, n});
      b.emit(step);
      if (!view) b.copy(b.reshape(out, target.shape), target);
    } else {
      b.emit(std::move(step));
    }
  }
}

// The fused step takes the map's place, and is met again there.
void fuse_epilogues(Rewriter& r) {
  for (int number = 0; number < r.count(); ++number) {
    if (!r[number].as<op::Product>() && !r[number].as<op::Convolution>()) continue;
    Step step = r[number];
    const int next = r.reader<op::Map>(step.out[0]);
    if (const auto map = next < 0 ? std::nullopt : r.seen_from(r[next], step.out[0]); map && takes(step, *map))
      r.replace(next, step);
  }
}

}  // namespace ferry::network
