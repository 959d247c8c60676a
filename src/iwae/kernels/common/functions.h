// Elementary functions of vectors, by Taylor series that are good to about two units in the last place. NaN stays NaN.
#pragma once

#include "simd.h"

namespace iwae {

constexpr float LOG_2 = 0.69314718056f, HALF_LOG_2PI = 0.91893853320f, PI = 3.14159265359f;

// c0 + c1 x + c2 x^2 + ...
template <class... Higher>
IWAE_INLINE Vec polynomial(Vec x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return fma(polynomial(x, higher...), x, splat(constant));
  }
}

// exp(x) = 2^n exp(r), with |r| <= log(2) / 2.
IWAE_INLINE Vec exp_nonpositive(Vec x) {
  x = at_least(x, splat(-87));
  const Vec rounder = splat(0x1.8p23f + 127);  // adding it leaves n + 127, the biased exponent, in the low bits
  Vec shifted = fma(x, splat(1 / LOG_2), rounder), n = shifted - rounder;
  Vec r = fma(n, splat(-0x1.7f7d1cp-20f), fma(n, splat(-0x1.62e4p-1f), x));  // log(2) in two parts
  return polynomial(r, 1.f, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720) * (Vec)((Bits)shifted << 23);
}

// Infinite from 88.4 up.
IWAE_INLINE Vec exp(Vec x) { return exp_nonpositive(at_most(x, splat(88.7f))); }

// log(2^n m) = n log(2) + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1. For x > 0.
IWAE_INLINE Vec log(Vec x) {
  Ints n = (Ints)((Bits)x - 0x3F3504F3u) >> 23;
  Vec m = (Vec)((Bits)x - ((Bits)n << 23)), s = (m - 1) / (m + 1);
  Vec nan_unless_finite = x - x;
  return fma(to_float(n), splat(LOG_2),
             fma(s, polynomial(s * s, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9), nan_unless_finite));
}

IWAE_INLINE Vec tanh(Vec x) {
  Vec e = exp_nonpositive(minus_abs(x + x));
  return (Vec)((Bits)((1 - e) / (1 + e)) | ((Bits)x & 0x80000000u));
}

// cos(pi u) for u in [0, 1], as sin(pi (1/2 - u)).
IWAE_INLINE Vec cos_pi(Vec u) {
  Vec t = PI * (0.5f - u);
  return t * polynomial(t * t, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880, -1.f / 39916800);
}

}  // namespace iwae
