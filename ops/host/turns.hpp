// RoPE on the host, where one token's sines serve all its heads.
#pragma once

#include "ops/common/turn.hpp"
#include "ops/host/loops.hpp"

namespace ferry::host {

class Turns {
 public:
  static constexpr Index kWidest = 1024;

  Turns(std::int32_t position, const float* frequencies, float magnitude, Pairing pairing, Index pairs)
      : pairing_(pairing), pairs_(pairs) {
    for (Index i = 0; i < pairs; ++i) {
      const Turn turn{position, frequencies[i], magnitude, pairing, pairs, i};
      cosines_[i] = turn.cosine, sines_[i] = turn.sine;
    }
  }

  void apply(float* values) const {
    pairing_ == Pairing::interleaved ? apply<2>(values, values + 1) : apply<1>(values, values + pairs_);
  }

 private:
  template <int kStep>
  void apply(float* firsts, float* seconds) const {
#pragma omp simd
    for (Index i = 0; i < pairs_; ++i) {
      const float a = firsts[kStep * i], b = seconds[kStep * i];
      firsts[kStep * i] = a * cosines_[i] - b * sines_[i], seconds[kStep * i] = a * sines_[i] + b * cosines_[i];
    }
  }

  Pairing pairing_;
  Index pairs_;
  float cosines_[kWidest / 2], sines_[kWidest / 2];
};

}  // namespace ferry::host
