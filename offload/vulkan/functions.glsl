// Functions to about an ulp. Vulkan's own may be off by 2|x| ulp for exp, and by 2^-11 or any amount for sin and cos.

float exact_exp(float x) {
  const float held = clamp(x, -110.0, 90.0), n = roundEven(held * 1.44269504);
  precise float rest = (held - n * 0.693359375) + n * 2.12194440e-4;
  float sum = 1.0 / 5040;
  const float kTerms[] = {1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1};
  [[unroll]] for (int i = 0; i < 7; ++i)
    sum = fma(sum, rest, kTerms[i]);
  return isnan(x) ? x : times_power(sum, int(n));
}

// ln((1 + s) / (1 - s)) for |s| up to 0.172.
float log_ratio(float s) {
  const float t = s * s;
  return 2 * s + 2 * s * t * (1.0 / 3 + t * (1.0 / 5 + t * (1.0 / 7 + t * (1.0 / 9))));
}
// Of a number that is not negative.
float exact_log(float x) {
  if (x == 0 || exponent_of(x) == 128) return x == 0 ? -kInfinity : x;
  const int exponent = (floatBitsToInt(x) - 0x3F3504F3) >> 23;  // which leaves from sqrt(1/2) up to sqrt(2)
  const float rest = intBitsToFloat(floatBitsToInt(x) - (exponent << 23));
  return fma(float(exponent), 0.693147181, log_ratio((rest - 1) / (rest + 1)));
}
float log1p(float x) { return x > -0.29 && x < 0.41 ? log_ratio(x / (2 + x)) : exact_log(1 + x); }

// A quotient is defined only for divisors up to 2^126, so the exponential is never the large one.
float sigmoid(float x) {
  const float small = exact_exp(-abs(x));
  return (x < 0 ? small : 1.0) / (1 + small);
}

// The fraction of a turn comes from an integer product with 192 bits of 1 / (2 pi), so it is right for any angle.
vec2 cos_and_sin(float angle) {
  float rest = abs(angle);
  uint quadrant = 0;
  if (rest > 0.785) {
    const uint64_t kHigh = 0x28BE60DB9391054Aul, kMiddle = 0x7F09D5F47D4D3770ul, kLow = 0x36D8A5664F10E410ul;
    const int shift = 151 - exponent_of(rest), within = shift & 63;
    const uint64_t lower = shift >= 128 ? kHigh : shift >= 64 ? kMiddle : kLow;
    const uint64_t upper = shift >= 128 ? 0ul : shift >= 64 ? kHigh : kMiddle;
    const uint64_t turns =
        (lower >> within | upper << 1 << 63 - within) * (floatBitsToUint(rest) & 0x7FFFFFu | 0x800000u);
    quadrant = uint(turns + (1ul << 61) >> 62);
    rest = exponent_of(rest) == 128 ? kNan : float(int(uint(turns >> 30))) * 3.65729520e-10;  // 2 pi / 2^34
  }
  const float t = rest * rest;
  const float sine = rest + rest * t * (-1.0 / 6 + t * (1.0 / 120 + t * (-1.0 / 5040 + t * (1.0 / 362880))));
  const float cosine = 1 + t * (-0.5 + t * (1.0 / 24 + t * (-1.0 / 720 + t * (1.0 / 40320 + t * (-1.0 / 3628800)))));
  const vec2 turned = (quadrant & 1u) != 0 ? vec2(-sine, cosine) : vec2(cosine, sine);
  return turned * vec2(1, angle < 0 ? -1 : 1) * ((quadrant & 2u) != 0 ? -1 : 1);
}
