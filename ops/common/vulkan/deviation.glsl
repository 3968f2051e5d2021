// As in ops/common/shrink.hpp.
const float kShrink = 4.13590306e-25;  // 2^-81

float inverse_deviation(float variance, float eps, float shrink) {
  precise float sum = variance + eps * shrink * shrink;
  return sum == 0 ? 0 : inversesqrt(sum);
}
