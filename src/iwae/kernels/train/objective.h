// The coefficients of one example's samples. Mirrors objectives.py.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace iwae {

enum class Estimator : int32_t { VAE, IWAE, DREG, STL, MIWAE, CIWAE, PIWAE, RENYI };

// weights = scale * softmax(power * log_w). Returns the log of the mean of exp(power * log_w).
inline float softmax(const float* log_w, int count, float power, float scale, float* weights) {
  float top = power * log_w[0], total = 0;
  for (int s = 1; s < count; ++s) top = std::max(top, power * log_w[s]);
  for (int s = 0; s < count; ++s) total += weights[s] = std::exp(power * log_w[s] - top);
  for (int s = 0; s < count; ++s) weights[s] *= scale / total;
  return top + std::log(total / float(count));
}

struct Objective {
  Estimator estimator;
  int32_t k, groups;
  int32_t resample;  // 0 for none
  float beta, alpha;

  bool path_only() const { return estimator == Estimator::DREG || estimator == Estimator::STL; }

  // Fills p [k], for the decoder, and q [k], for the encoder. Returns L_k.
  float coefficients(const float* log_w, float* p, float* q) const {
    const float bound = softmax(log_w, k, 1, 1, p);
    switch (estimator) {
      case Estimator::IWAE:
      case Estimator::STL:
        std::copy(p, p + k, q);
        break;
      case Estimator::DREG:
        for (int s = 0; s < k; ++s) q[s] = p[s] * p[s];
        break;
      case Estimator::VAE:
        for (int s = 0; s < k; ++s) p[s] = q[s] = 1 / float(k);
        break;
      case Estimator::CIWAE:
        for (int s = 0; s < k; ++s) p[s] = q[s] = beta / float(k) + (1 - beta) * p[s];
        break;
      case Estimator::MIWAE:
      case Estimator::PIWAE:
        for (int first = 0; first < k; first += k / groups)
          softmax(log_w + first, k / groups, 1, 1 / float(groups), q + first);
        if (estimator == Estimator::MIWAE) std::copy(q, q + k, p);
        break;
      case Estimator::RENYI:
        softmax(log_w, k, 1 - alpha, 1, q);
        std::copy(q, q + k, p);
        break;
    }
    return bound;
  }

  // Systematic resampling: calls keep(sample, scale) for each sample that is drawn, at least one and at most
  // `resample`.
  template <class Keep>
  void draw(const float* p, const float* q, float offset, Keep keep) const {
    auto chance = [&](int s) { return estimator == Estimator::PIWAE ? (p[s] + q[s]) / 2 : p[s]; };
    double total = 0, cumulative = 0;
    for (int s = 0; s < k; ++s) total += chance(s);
    for (int s = 0, before = 0; s < k; ++s) {
      cumulative += chance(s);
      const int drawn = std::min(int(resample * (cumulative / total) + offset), resample);
      if (drawn > before) keep(s, float(drawn - before) / (float(resample) * chance(s)));
      before = drawn;
    }
  }
};

}  // namespace iwae
