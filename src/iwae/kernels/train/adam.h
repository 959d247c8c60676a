// Adam, in both recipes' forms. Mirrors training/optimizers.py and torch.optim.Adam.
#pragma once

#include <cmath>

#include "../common/linear.h"

namespace iwae {

struct AdamSettings {
  double lr, b1, b2, eps, weight_decay;
  int32_t released;  // steps with the previous moments, on the batch's sum
};

struct Moments {
  Packed m, v;

  explicit Moments(Shape shape) : m(shape), v(shape) {}
};

// Where one panel's parameters and moments lie.
struct Slots {
  float *theta, *m, *v;
};

// The constants of step t, counted from 1.
class AdamStep {
 public:
  AdamStep(const AdamSettings& settings, int64_t t) : released_(settings.released), decays_(settings.weight_decay != 0) {
    const double root = std::sqrt(1 - std::pow(settings.b2, double(t)));
    rate_ = float(-settings.lr * root / (1 - std::pow(settings.b1, double(t))));
    eps_ = float(released_ ? settings.eps : settings.eps * root);
    rest1_ = float(1 - settings.b1);
    rest2_ = float(1 - settings.b2);
    decay_ = float(settings.weight_decay);
  }

  // `g` is the gradient of the loss.
  IWAE_INLINE void apply(Slots slots, ptrdiff_t offset, Vec g) const {
    const Vec theta = load(slots.theta + offset), m = load(slots.m + offset), v = load(slots.v + offset);
    if (decays_) g = fma(splat(decay_), theta, g);
    const Vec new_m = fma(g - m, splat(rest1_), m), new_v = fma(fma(g, g, -v), splat(rest2_), v);
    const Vec direction = released_ ? m / (sqrt(v) + eps_) : new_m / (sqrt(new_v) + eps_);
    store(slots.theta + offset, fma(splat(rate_), direction, theta));
    store(slots.m + offset, new_m);
    store(slots.v + offset, new_v);
  }

 private:
  bool released_, decays_;
  float rate_, eps_, rest1_, rest2_, decay_;
};

}  // namespace iwae
