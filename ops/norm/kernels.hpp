#pragma once

#include <ferry/view.hpp>

#include "offload/launch.hpp"
#include "offload/pass.hpp"

namespace ferry {

class Call;
struct Embedding;

/// A row's sum, its addition to the residual and its norms. Whatever is absent is left out.
struct NormCall {
  ConstView x;  // [tokens, hidden]; with `weights` [tokens, k, hidden]; with `ids` a table of rows
  ConstView weights = {}, addend = {}, ids = {};
  View residual = {};  // added to; with `ids`, only written
  ConstView gain = {};
  float eps = 1;
  View out = {};
  ConstView second_gain = {};  // of the norm of `out`
  View second_out = {};
};

struct LayerNormCall {
  ConstView x, gain, bias;
  float eps;
  View out;
};

/// Checks `gain` and `eps`, for a norm of rows like `x`.
void check_gain(Call& call, const ConstView& x, const ConstView& gain, float eps);
void run_norm(Call& call, const NormCall& arguments);
/// `embed`, and the norm of its result if that is wanted. The norm's arguments have been checked.
void look_up(Context& ctx, const ConstView& ids, const Embedding& to);

/// Any of the three. `residual` may be absent, and without `bias` it is an RMS norm.
void norm_f64_omp(const Launch& launch, const ConstView& x, const View& residual, const ConstView& gain,
                  const ConstView& bias, double eps, const View& out);
/// `residual` may be absent.
void rms_norm_omp(const Launch& launch, const ConstView& x, const View& residual, const ConstView& gain, float eps,
                  const View& out);
void layer_norm_omp(const Launch& launch, const ConstView& x, const ConstView& gain, const ConstView& bias, float eps,
                    const View& out);
/// What the host runs in place of all three, given `Launch::isa`.
void norm_on_host(const Launch& launch, const ConstView& x, const View& residual, const ConstView& gain,
                  const ConstView& bias, double eps, const View& out);

FirstUse first_use(const NormCall& call);

}  // namespace ferry
