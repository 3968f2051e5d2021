// Each operator's formula in fp64, with the error bound that its header states.
#pragma once

#include <ferry/attention.hpp>
#include <ferry/elementwise.hpp>
#include <ferry/formats.hpp>
#include <ferry/moe.hpp>
#include <ferry/reduce.hpp>
#include <ferry/rope.hpp>
#include <ferry/sampling.hpp>

#include "tests/reference/array.hpp"

namespace ferry::reference {

/// One matrix or a stack of them, as `Weights` describes it.
struct Quantized {
  Array values, scales;  // no scales if wide
  Block block{128, 128};
};

/// `x` is a matrix or a stack. FP8 takes the quotient in f32, as the contract's code is that of x / scale.
Quantized quantize(const Array& x, Type type, Block block, ScaleRule rule = ScaleRule::usual);
/// Exact, so the result's values need not fit its nominal type, f32.
Array dequantize(Quantized matrix);

Bounded add(const Array& a, const Array& b);
Bounded rms_norm(const Array& x, const Array& gain, double eps);
Bounded layer_norm(const Array& x, const Array& gain, const Array& bias, double eps);
Bounded rope(const Array& x, const Array& positions, const Array& frequencies, Pairing pairing, double magnitude);
Bounded swiglu(const Array& gate, const Array& up);
Bounded linear(const Array& x, const Array& matrix);
/// One expert on the rows of x, with nothing rounded.
std::vector<double> expert(const Array& x, const Array& gate, const Array& up, const Array& down);
/// `addend` may be empty.
Bounded weighted_sum(const Array& y, const Array& weights, const Array& addend);

// These are formed in long double, and so can judge f64.
Bounded gemm(double alpha, const Array& a, const Array& b, double beta, const Array& c);
Bounded dense(const Array& x, const Array& weights, const Array& bias, Activation activation, const Array& addend);
Bounded reduce(Reduction reduction, const Array& x);
Bounded softmax(const Array& x);
/// `bias` may be empty.
Bounded bias_activate(const Array& x, const Array& bias, Activation activation);
/// One query's heads `q` [heads, width] over the first `seen` of k and v, which are [keys, key heads, width].
Bounded multi_head(const Array& q, const Array& k, const Array& v, Index seen, double scale);

struct Attention {
  Bounded out, lse;
};
/// One token's heads `q` [heads, width] over `keys` [keys, width].
Attention mla(const Array& q, const Array& keys, Index rank, double scale);
Attention merge_attention(const Array& parts, const Array& part_lse);
/// One token's score of each of `keys`.
Bounded index_scores(const Array& q, std::span<const double> weights, const Array& keys, double scale);

/// By a full sort: the positions of the k largest in rising order, then -1.
std::vector<double> top_k(std::span<const double> scores, Index k);

struct Route {
  std::vector<double> ids;
  Bounded weights;
};
/// `bias` may be empty; that of `routing` is not read.
Route route(const Array& logits, const Array& bias, const Routing& routing, Index k);

/// The probability with which each token is to be drawn.
std::vector<double> distribution(std::span<const double> logits, const Sampling& sampling);

}  // namespace ferry::reference
