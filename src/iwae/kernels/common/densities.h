// Log densities over some columns of one row of a layer's output.
// With GRADIENT, a decoder's outputs are replaced by the log density's derivatives with respect to them.
#pragma once

#include "matrix.h"
#include "random.h"
#include "tile.h"

namespace iwae {

// log sigmoid(z) = min(z, 0) - log(1 + exp(-|z|)), with z = sign * logit. The factors are multiplied, to share a log.
template <bool GRADIENT>
inline float bernoulli(float* logits, const float* signs, Range columns) {
  Vec total{};
  for_blocks(columns, 120 * LANES, [&](Range block) {  // each factor is at most 2, and 2^120 fits in a float
    Vec product = splat(1), linear{};
    for (int column = block.begin; column < block.end; column += LANES) {
      Vec sign = load(signs + column), z = sign * load(logits + column), negative = minus_abs(z);
      Vec e = exp_nonpositive(negative), factor = 1 + e;
      linear += z + negative;
      product *= factor;
      if constexpr (GRADIENT) store(logits + column, sign * (z < 0 ? splat(1) : e) / factor);
    }
    total += 0.5f * linear - log(product);
  });
  return sum_lanes(total);
}

// The observed cells, with sigma = exp(output) + min_sigma. Constants are left to Inputs.
template <bool GRADIENT>
inline float gaussian(float* heads, const float* x, Range columns, float min_sigma) {
  Vec total{};
  for (int column = columns.begin; column < columns.end; column += PANEL) {
    Vec value = load(x + column / 2), spread = exp(load(heads + column + LANES));
    Ints present = value == value;
    Vec sigma = spread + min_sigma, precision = 1 / sigma, z = (value - load(heads + column)) * precision;
    total -= only_where(present, fma(0.5f * z, z, log(sigma)));
    if constexpr (GRADIENT) {
      store(heads + column, only_where(present, z * precision));
      store(heads + column + LANES, only_where(present, (z * z - 1) * spread * precision));
    }
  }
  return sum_lanes(total);
}

// log p(h_(i-1) | h_i). Here and below, each log(2 pi) of p cancels one of q, and padding adds 0.
template <bool GRADIENT>
inline float latent_gaussian(float* heads, const float* h, Range columns, int units) {
  Vec total{};
  for (int column = columns.begin; column < columns.end; column += PANEL) {
    Vec log_sigma = load(heads + column + LANES), precision = exp(-log_sigma);
    Vec z = (load(h + column / 2) - load(heads + column)) * precision;
    total -= fma(0.5f * z, z, log_sigma);
    if constexpr (GRADIENT) {
      store(heads + column, z * precision);
      store(heads + column + LANES, only_where(first_lanes(units - column / 2), z * z - 1));
    }
  }
  return sum_lanes(total);
}

// Draws h = mean + sigma * noise, and returns -log q(h), plus the standard normal prior's log p(h) at the top.
inline float draw(const float* heads, Range columns, uint64_t key, const int* indices, int units, bool top,
                  float* noise, float* h) {
  // Two loops, because short ones overlap their iterations better.
  for (int unit = columns.begin / 2; unit < columns.end / 2; unit += LANES) {
    store(noise + unit, only_where(first_lanes(units - unit), normal(key, load<Ints>(indices + unit))));
  }
  Vec total{};
  for (int unit = columns.begin / 2; unit < columns.end / 2; unit += LANES) {
    Vec epsilon = load(noise + unit), log_sigma = load(heads + 2 * unit + LANES);
    Vec sample = fma(exp(log_sigma), epsilon, load(heads + 2 * unit));
    store(h + unit, sample);
    total += fma(0.5f * epsilon, epsilon, log_sigma);
    if (top) total -= 0.5f * sample * sample;
  }
  return sum_lanes(total);
}

}  // namespace iwae
