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

  IWAE_INLINE void prefetch_ahead_of(ptrdiff_t offset) const {
    for (const float* values : {theta, m, v}) __builtin_prefetch(values + offset + 12 * LINE);
  }
};

// The constants of step t, counted from 1.
class AdamStep {
 public:
  AdamStep(const AdamSettings& settings, int64_t t)
      : released_(settings.released), decays_(settings.weight_decay != 0) {
    const double root = std::sqrt(1 - std::pow(settings.b2, double(t)));
    rate_ = float(-settings.lr * root / (1 - std::pow(settings.b1, double(t))));
    eps_ = float(released_ ? settings.eps : settings.eps * root);
    rest1_ = float(1 - settings.b1);
    rest2_ = float(1 - settings.b2);
    decay_ = float(settings.weight_decay);
  }

  // A step is `move` and `absorb`. The released Adam moves first, and the usual one absorbs first.
  bool moves_first() const { return released_; }

  IWAE_INLINE void move(Slots slots, ptrdiff_t offset) const {
    const Vec direction = load(slots.m + offset) / (sqrt(load(slots.v + offset)) + eps_);
    store(slots.theta + offset, fma(splat(rate_), direction, load(slots.theta + offset)));
  }

  // `g` is the gradient of the loss.
  IWAE_INLINE void absorb(Slots slots, ptrdiff_t offset, Vec g) const {
    const Vec m = load(slots.m + offset), v = load(slots.v + offset);
    if (decays_) g = fma(splat(decay_), load(slots.theta + offset), g);
    store(slots.m + offset, fma(g - m, splat(rest1_), m));
    store(slots.v + offset, fma(fma(g, g, -v), splat(rest2_), v));
  }

  IWAE_INLINE void apply(Slots slots, ptrdiff_t offset, Vec g) const {
    if (released_) move(slots, offset);
    absorb(slots, offset, g);
    if (!released_) move(slots, offset);
  }

 private:
  bool released_, decays_;
  float rate_, eps_, rest1_, rest2_, decay_;
};

}  // namespace iwae
