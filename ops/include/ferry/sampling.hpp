#pragma once

#include <ferry/context.hpp>

#include <cstdint>
#include <optional>

namespace ferry {

/// How a token is drawn. The steps apply in this order, each to what the one before has left. A token whose logit
/// equals that of a kept one is kept too.
struct Sampling {
  static constexpr float kFilteredTemperature = 1;

  /// The temperature that is given. Without one it is 1 if a filter below drops any tokens, and otherwise 0.
  float effective_temperature() const {
    return temperature.value_or(top_k != 0 || top_p != 1 || min_p != 0 ? kFilteredTemperature : 0);
  }

  /// Divides the logits. 0 is greedy: the largest logit, the lower id among equals.
  std::optional<float> temperature = std::nullopt;
  Index top_k = 0;  ///< Keeps this many of the likeliest tokens; 0 keeps all.
  float top_p = 1;  ///< Keeps the fewest of the likeliest whose probability reaches this, above 0 and up to 1.
  float min_p = 0;  ///< Keeps those at least this many times as likely as the likeliest, from 0 to 1.
  std::uint64_t seed = 0;
};

/// Draws ids[t] from the softmax of what `sampling` keeps of logits[t, :].
///
/// logits    [tokens, vocabulary] with any row stride; f32 or bf16; 1 <= vocabulary <= 2^24.
/// counters  [tokens] i64; may be absent if greedy. The random numbers of a row are a function (Philox 4x32-10) of
///           the seed, its counter and the id alone. So give each draw a counter of its own.
/// ids       [tokens] i32.
///
/// NaN counts as -infinity, and a row with nothing to draw gives id 0. Greedy choice and top-k are exact. top-p's
/// threshold is met to within 2^-18 + vocabulary * 2^-39, and min-p's to a relative 2^-18.
/// Needs at most 5 KiB of workspace a row, and 8 MiB. The tuned kernel takes under 2^26 rows.
FERRY_API void sample(Context& ctx, ConstView logits, const Sampling& sampling, ConstView counters, View ids);

}  // namespace ferry
