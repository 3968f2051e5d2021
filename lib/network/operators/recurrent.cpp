// LSTM, GRU and RNN. One product projects the inputs of all time steps, and one launch takes the steps.
#include <algorithm>

#include "lib/network/operators/site.hpp"
#include "ops/layers/recurrence.hpp"

namespace ferry::network {
namespace {

// The assignments of a step, and the columns of the state.
class Cell {
 public:
  using Array = RecurrenceCall::Array;

  Cell(Site& s, Index hidden) : hidden(hidden), h(take(1)), c(take(1)), masks_(s.has(4)) {
    assign(h, {kA}, {{Array::first_hidden}}, Assignment::once);
  }

  CellPart take(Index gates) {
    const Index first = columns;
    return columns += round_up(gates * hidden, kRecurrencePadding), CellPart{Array::state, first};
  }
  CellPart gate(CellPart all, Index number) const { return {all.array, all.first + number * hidden}; }

  void assign(CellPart to, const std::vector<Term>& terms, const std::vector<CellPart>& from,
              Assignment::Kind kind = Assignment::formula) {
    Assignment& a = assignments.emplace_back(Assignment{kind, hidden, 0, to, {}, Formula::of(terms).value()});
    std::ranges::fill(a.from, from[0]), std::ranges::copy(from, a.from);
  }
  // Gives start + left * the weights of so many gates.
  CellPart multiply(CellPart left, Index first_gate, Index gates, CellPart start) {
    return assignments
        .emplace_back(Assignment{Assignment::product, gates * hidden, first_gate * hidden, take(gates), {left, start}})
        .to;
  }
  // A sequence that has ended keeps its state, and gives zeros.
  void advance(CellPart state, const std::vector<Term>& terms, const std::vector<CellPart>& from) {
    const CellPart next = masks_ ? take(1) : state;
    assign(next, terms, from);
    if (masks_) assign(state, {kA, kB, kC, Term::select}, {{Array::active}, next, state});
  }
  void finish() {
    masks_ ? assign({Array::out}, {kA, kB, Term::number(0), Term::select}, {{Array::active}, h})
           : assign({Array::out}, {kA}, {h});
  }

  static inline const Term kA = Term::of(0), kB = Term::of(1), kC = Term::of(2), kD = Term::of(3);
  std::vector<Assignment> assignments;
  Index hidden, columns = 0;
  CellPart h, c;

 private:
  bool masks_;
};

std::vector<Unary> activations_of(Site& s, std::vector<Unary> usual, Index directions) {
  if (!s.has("activations")) return usual;
  const std::vector<std::string>& names = s.attribute("activations").texts;
  if (names.size() != usual.size() * directions)
    fail("it has {} activations; expected {}", names.size(), usual.size() * directions);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] != names[i % usual.size()])
      fail("its two directions have different activations, which Ferry cannot run");
    usual[i % usual.size()] = names[i] == "Relu" ? Unary::relu : names[i] == "Tanh" ? Unary::tanh : Unary::sigmoid;
  }
  return usual;
}

// The gates are the input, output, forget and cell's, and the constants are the peepholes of the first three.
void write_lstm(Site& s, Cell& cell, Index directions) {
  using enum Binary;
  const auto f = activations_of(s, {Unary::sigmoid, Unary::tanh, Unary::tanh}, directions);
  cell.assign(cell.c, {Cell::kA}, {{Cell::Array::first_cell}}, Assignment::once);
  const CellPart all = cell.multiply(cell.h, 0, 4, {Cell::Array::projected});
  const auto gate = [&](Index number) {
    const CellPart own = cell.gate(all, number);
    if (s.has(7) && number < 3)
      cell.assign(own, {Cell::kA, Cell::kB, Cell::kC, multiply, add},
                  {own, cell.gate({Cell::Array::constants}, number), cell.c});
    return own;
  };
  cell.advance(cell.c, {Cell::kA, f[0], Cell::kB, multiply, Cell::kC, f[0], Cell::kD, f[1], multiply, add},
               {gate(2), cell.c, gate(0), gate(3)});
  cell.advance(cell.h, {Cell::kA, f[0], Cell::kB, f[2], multiply}, {gate(1), cell.c});
}

// The gates are the update, reset and candidate's. The constants are the candidate's recurrent bias.
void write_gru(Site& s, Cell& cell, Index directions) {
  using enum Binary;
  const auto f = activations_of(s, {Unary::sigmoid, Unary::tanh}, directions);
  const CellPart update = cell.multiply(cell.h, 0, 2, {Cell::Array::projected}), reset = cell.gate(update, 1),
                 own = cell.gate({Cell::Array::projected}, 2);
  const bool resets_last = s.integer("linear_before_reset", 0);
  if (!resets_last) cell.assign(reset, {Cell::kA, f[0], Cell::kB, multiply}, {reset, cell.h});
  const CellPart candidate = cell.multiply(resets_last ? cell.h : reset, 2, 1, {Cell::Array::constants});
  cell.assign(candidate,
              resets_last ? std::vector<Term>{Cell::kA, Cell::kC, f[0], multiply, Cell::kB, add, f[1]}
                          : std::vector<Term>{Cell::kA, Cell::kB, add, f[1]},
              {candidate, own, reset});
  cell.advance(cell.h, {Cell::kA, f[0], Cell::kB, Cell::kC, subtract, multiply, Cell::kC, add},
               {update, cell.h, candidate});
}

void write_rnn(Site& s, Cell& cell, Index directions) {
  cell.advance(cell.h, {Cell::kA, activations_of(s, {Unary::tanh}, directions)[0]},
               {cell.multiply(cell.h, 0, 1, {Cell::Array::projected})});
}

template <Index kGates, void (*kWrite)(Site&, Cell&, Index)>
Tensor lower_recurrent(Site& s) {
  Builder& b = s.b;
  const Type type = s.real(0).type, real = arithmetic_type(type);
  const int turned = s.integer("layout", 0) != 0;
  const std::string direction = s.text("direction", "forward");
  if (s[0].rank() != 3 || s[2].rank() != 3)
    fail("its inputs have the shapes {} and {}; expected 3 dimensions", describe(s[0].shape), describe(s[2].shape));
  const Tensor x = b.cast(s[0], real);
  const Index steps = x.shape[turned], batch = x.shape[1 - turned], directions = 1 + (direction == "bidirectional"),
              hidden = s[2].last(), width = kGates * hidden;
  if (steps == 0 || hidden == 0 || s.integer("hidden_size", hidden) != hidden)
    fail("it has {} time steps, and weights for {} hidden units", steps, hidden);
  const auto input = [&](std::size_t number, const Shape& shape) {
    if (!s.has(number) && number > 2) return b.scalar(real, 0).broadcast(shape);
    if (s[number].shape != shape)
      fail("its input {} has the shape {}; expected {}", number, describe(s[number].shape), describe(shape));
    return b.cast(s.alike(number), real);
  };
  const auto in_time = [&](const Tensor& t) {
    return b.with_runs(t.distinct()).broadcast({steps, directions, batch, t.last()});
  };
  const auto first_state = [&](int number) {
    return in_time(input(number, turned ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden})
                       .transposed(0, turned));
  };

  const Tensor biases = input(3, {directions, 2 * width});
  const Index kept_apart = kGates == 3 ? hidden : 0;
  const Tensor joined_bias =
      b.pad({biases.sliced(1, width, width - kept_apart), {0, 0}, {0, kept_apart}, Padding::zeros});
  const Tensor bias = b.reshape(b.apply(Binary::add, biases.sliced(1, 0, width), joined_bias), {directions * width});
  const Tensor projection = b.matrix(input(1, {directions, width, x.last()}), 2).transposed(0, 1);
  const Tensor projected =
      b.apply(Binary::add, b.multiply(x, projection), bias).transposed(0, turned).split(2, directions).transposed(1, 2);
  const Tensor constants =
      kGates == 3 ? biases.sliced(1, 2 * width - hidden, hidden) : input(7, {directions, 3 * hidden});
  const Index padding = round_up(width, kRecurrencePadding) - width + kRecurrencePadding;
  const Tensor weights = b.contiguous(
      b.pad({input(2, {directions, width, hidden}).transposed(1, 2), {0, 0, 0}, {0, 0, padding}, Padding::zeros}));
  Tensor active = b.scalar(real, 1);
  if (s.has(4))
    active =
        b.cast(b.apply(Binary::less, b.constant(s[4].type, steps, [](Index t) { return double(t); }).unsqueezed(1, 3),
                       b.reshape(s[4], {batch, 1})),
               real);

  Cell cell{s, hidden};
  kWrite(s, cell, directions);
  cell.finish();
  const Tensor state = b.scratch(real, {directions, round_up(batch, 2), cell.columns}).sliced(1, 0, batch);
  // The directions lie side by side in memory, as the next layer wants them.
  const Tensor out = b.scratch(real, {x.shape[0], x.shape[1], directions, hidden}),
               ordered = out.transposed(0, turned).transposed(1, 2);
  b.emit({op::Recurrence{direction == "reverse"},
          {in_time(projected), in_time(constants.unsqueezed(1)), first_state(5), first_state(6),
           active.broadcast(ordered.shape), weights, b.constant(std::as_bytes(std::span{cell.assignments}))},
          {in_time(state), ordered}});
  for (const CellPart& last : {cell.h, cell.c})
    s.more.push_back(b.cast(state.sliced(2, last.first, hidden).transposed(0, turned), type));
  return b.cast(turned ? out : ordered, type);
}

}  // namespace

#define FERRY_RECURRENT "activations=Sigmoid|Tanh|Relu direction=forward|reverse|bidirectional hidden_size layout "

std::span<const Operator> recurrent_operators() {
  static constexpr Operator kOperators[] = {
      {"LSTM", lower_recurrent<4, write_lstm>, 8, 3, FERRY_RECURRENT "input_forget=0"},
      {"GRU", lower_recurrent<3, write_gru>, 6, 2, FERRY_RECURRENT "linear_before_reset"},
      {"RNN", lower_recurrent<1, write_rnn>, 6, 2, FERRY_RECURRENT},
  };
  return kOperators;
}

}  // namespace ferry::network
