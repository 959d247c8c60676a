// A batch of examples, in the forms that the encoder and the likelihood read.
#pragma once

#include <cmath>

#include "network.h"
#include "random.h"

namespace iwae {

class Inputs {
 public:
  // [examples, features]. Bernoulli: +1 on, -1 off, 0 missing or padding. Gaussian: standardised, NaN for those.
  Matrix target;
  Matrix dense;  // Gaussian: what the encoder reads

  Inputs(const Network& network, int capacity)
      : target(capacity, network.features), network_(network), stride_(round_up(network.features + 2, LINE)) {
    if (binary()) {
      on_.resize(size_t(capacity) * stride_);
    } else {
      dense = Matrix(capacity, network.features);
      for (float scale : network.scale) log_normaliser_.push_back(std::log(scale) + HALF_LOG_2PI);
    }
  }

  bool binary() const { return network_.likelihood == Likelihood::BERNOULLI; }
  int count_on(int example) const { return on_[size_t(example) * stride_]; }
  const int* pixels_on(int example) const { return &on_[size_t(example) * stride_ + 1]; }

  // Takes one example, and returns the part of its log-likelihood that does not depend on h.
  // A `full_scale` above 0 draws each pixel as uniform * full_scale < value.
  template <class Value>
  float set(int example, const Value* values, float full_scale, uint64_t key) {
    float* row = target[example];
    std::copy(values, values + network_.features, row);
    std::fill(row + network_.features, row + round_up(network_.features, LANES), NAN);
    return binary() ? binarise(example, full_scale, key) : standardise(example);
  }

 private:
  float binarise(int example, float full_scale, uint64_t key) {
    float* row = target[example];
    const int features = network_.features;
    const float ink = network_.ink;
    Vec absent{};
    for (int first = 0; first < features; first += LANES) {
      Vec value = load(row + first);
      Vec threshold = full_scale > 0 ? uniform(key, lane_numbers() + first) * full_scale : splat(0.5f);
      store(row + first, only_where(value == value, threshold < value ? splat(1) : splat(-1)));
      absent += only_where(value != value, splat(1));
    }
    int *on = &on_[size_t(example) * stride_ + 1], count = 0;
    for (int pixel = 0; pixel < features; ++pixel) {  // without a branch, which would be mispredicted
      on[count] = pixel;
      count += row[pixel] == ink;
    }
    on[-1] = count;
    return sum_lanes(absent) * LOG_2;  // cancels the log sigmoid(0) that each absent cell adds
  }

  float standardise(int example) {
    float *row = target[example], constant = 0;
    for (int column = 0; column < network_.features; ++column) {
      bool missing = std::isnan(row[column]);
      row[column] = (row[column] - network_.shift[column]) / network_.scale[column];
      dense[example][column] = missing ? 0 : row[column];
      constant -= missing ? 0 : log_normaliser_[column];
    }
    return constant;
  }

  const Network& network_;
  int stride_;
  std::vector<int> on_;  // [examples, stride]: a count, then the pixels
  std::vector<float> log_normaliser_;
};

}  // namespace iwae
