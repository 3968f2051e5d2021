// Finds chains of dense layers with constant weights, and of maps that treat all rows alike.
#include <algorithm>

#include "lib/network/passes/rewriter.hpp"
#include "ops/layers/perceptron.hpp"

namespace ferry::network {
namespace {

class Chain {
 public:
  Chain(Rewriter& r, int first) : r_(r), real_(arithmetic_type(r[first].out[0].type)), x_(r[first].in[0]) {
    if (!is_dense(r[first])) return;
    take_maps_before();
    for (std::optional<Step> step = r[first]; step; step = next())
      links_.push_back(*step), last_ = last_ < 0 ? first : next_;
  }

  void fuse() {
    Index widest = 0, weights = 0;
    for (const Step& link : links_) {
      widest = std::max({widest, link.in[0].last(), link.out[0].last()});
      if (link.as<op::Product>()) weights += link.in[1].size();
    }
    if (links_.size() < 2 || !perceptron_pays(r_.builder.launch, real_, x_.shape[1], widest, weights)) return;
    for (const Step& link : links_)
      link.as<op::Product>() ? add_dense(link) : add_formula(link.as<op::Map>()->terms, link.in);
    Builder& b = r_.builder;
    const Tensor values = b.constant(real_, std::ssize(values_), [&](Index i) { return values_[i]; });
    r_.replace(last_, {op::Perceptron{widest, weights},
                       {x_.entry(0, 0), b.constant(std::as_bytes(std::span{stages_})), values},
                       {links_.back().out[0].entry(0, 0)}});
  }

 private:
  // Arrays are [1, rows, features].
  bool is_vector(const Tensor& t) const { return r_.builder.is_constant(t) && t.distinct().shape[1] == 1; }
  bool is_dense(const Step& s) const {
    return s.as<op::Product>() && s.out[0].shape[0] == 1 && r_.builder.is_constant(s.in[1]) &&
           (!s.in[2] || is_vector(s.in[2])) && !s.in[3] && lesser(s.in[0].last(), s.out[0].last()) > 0 &&
           greater(s.in[0].last(), s.out[0].last()) <= kWidestPerceptron;
  }
  // Its first input is the rows. A conversion on the way in is the load itself, and one on the way out the store.
  bool is_formula(const Step& s, bool loads) const {
    const op::Map& m = *s.as<op::Map>();
    return (m.arithmetic == real_ || (loads && m.copies())) && (!loads || holds_real(s.out[0], m)) &&
           std::all_of(s.in.begin() + 1, s.in.end(), [&](const Tensor& t) { return is_vector(t); });
  }
  bool holds_real(const Tensor& t, const op::Map& m) const {
    return t.type == real_ || (t.type == Type::bf16 && !m.copies());
  }

  void take_maps_before() {
    const int before = r_.writer<op::Map>(x_);
    if (before < 0 || r_.reader<op::Product>(x_) < 0) return;
    Step map = r_[before];
    const auto ordered = r_.in_storage_order(map, map.out[0]);
    for (std::size_t i = 0; i < map.in.size(); ++i) {
      const auto moved = ordered ? relocate(x_, ordered->in[i]) : std::nullopt;
      if (!moved) return;
      map.in[i] = *moved;
    }
    map.out = {x_};
    if (!map.in.empty() && is_formula(map, true)) x_ = map.in[0], links_.push_back(map);
  }

  std::optional<Step> next() {
    const Step& link = links_.back();
    const Tensor& out = link.out[0];
    if (link.as<op::Map>() && !holds_real(out, *link.as<op::Map>())) return std::nullopt;
    if (next_ = r_.reader<op::Product>(out); next_ >= 0)
      return is_dense(r_[next_]) && r_[next_].in[0] == out ? std::optional{r_[next_]} : std::nullopt;
    next_ = r_.reader<op::Map>(out);
    auto map = next_ < 0 ? std::nullopt : r_.seen_from(r_[next_], out);
    return map && is_formula(*map, false) ? map : std::nullopt;
  }

  std::vector<double> vector_of(const Tensor& t) { return r_.builder.values<double>(t.entry(0, 0).entry(0, 0)); }
  Index reserve(Index count) {
    values_.resize(values_.size() + round_up(count, 4));
    return std::ssize(values_) - round_up(count, 4);
  }

  void add_dense(const Step& link) {
    const op::Product& product = *link.as<op::Product>();
    const Index inputs = link.in[0].last(), outputs = link.out[0].last();
    const auto [rows, pitch] = perceptron_layout(r_.builder.launch, inputs, outputs);
    const Index first = reserve(rows * pitch);
    const std::vector<double> weights = r_.builder.values<double>(link.in[1]),
                              bias = link.in[2] ? vector_of(link.in[2]) : std::vector<double>(outputs);
    for (Index k = 0; k <= inputs; ++k)
      for (Index n = 0; n < outputs; ++n)
        values_[first + n * pitch + k] = k < inputs ? product.alpha * weights[k * outputs + n] : bias[n];
    stages_.push_back({inputs, outputs, first, product.activation == Activation::relu});
    if (product.activation > Activation::relu) add_formula({Term::of(0), Unary(product.activation)}, link.out);
  }

  void add_formula(const std::vector<Term>& terms, const std::vector<Tensor>& inputs) {
    if (terms.size() == 1) return;
    PerceptronStage stage{std::ssize(inputs), inputs[0].last(), -1, 0, Formula::of(terms).value()};
    for (std::size_t i = 1; i < inputs.size(); ++i) {
      stage.vectors[i] = reserve(stage.outputs);
      std::ranges::copy(vector_of(inputs[i]), values_.begin() + stage.vectors[i]);
    }
    stages_.push_back(stage);
  }

  Rewriter& r_;
  Type real_;
  Tensor x_;
  std::vector<Step> links_;
  int last_ = -1, next_ = -1;
  std::vector<PerceptronStage> stages_;
  std::vector<double> values_;
};

}  // namespace

void fuse_perceptrons(Rewriter& r) {
  for (int number = 0; number < r.count(); ++number)
    if (r[number].as<op::Product>()) Chain{r, number}.fuse();
}

}  // namespace ferry::network
