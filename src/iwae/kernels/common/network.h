// The model: for each stochastic layer, an encoder and a decoder, each a tanh MLP.
#pragma once

#include <vector>

#include "linear.h"

namespace iwae {

enum class Likelihood { BERNOULLI, GAUSSIAN };

// Mirrored by layout.py, which checks every size.
struct Layout {
  int32_t likelihood, layers;
  const int32_t* shapes;  // for each encoder, then each decoder: the number of linears, then each one's Shape
  const int32_t* units;   // the original indices of each layer's units, one layer after another
  const float* shift;     // [features], for the Gaussian likelihood
  const float* scale;
  float min_sigma;
  int32_t reads_zeros = 0;  // the encoder sees 1 - x, for bits that are mostly ones
};

using Mlp = std::vector<Linear>;

struct Network {
  Likelihood likelihood;
  int layers, features;
  std::vector<Mlp> mlps;                // encoders, then decoders
  std::vector<std::vector<int>> units;  // padded to whole vectors
  std::vector<float> shift, scale;
  float min_sigma, ink;  // the sign of the pixels that the encoder adds up

  explicit Network(const Layout& layout)
      : likelihood(Likelihood(layout.likelihood)),
        layers(layout.layers),
        mlps(2 * layers),
        min_sigma(layout.min_sigma),
        ink(layout.reads_zeros ? -1 : 1) {
    const int32_t *shape = layout.shapes, *unit = layout.units;
    for (Mlp& mlp : mlps) {
      for (int left = *shape++; left > 0; --left, shape += 3) mlp.emplace_back(Shape{shape[0], shape[1], shape[2]});
    }
    features = mlps[0][0].inputs;
    for (int layer = 0; layer < layers; unit += latent(layer++)) {
      units.emplace_back(unit, unit + latent(layer)).resize(round_up(latent(layer), LANES));
    }
    if (likelihood == Likelihood::GAUSSIAN) {
      shift.assign(layout.shift, layout.shift + features);
      scale.assign(layout.scale, layout.scale + features);
    }
  }

  int encoder(int layer) const { return layer; }
  int decoder(int layer) const { return layers + layer; }
  int latent(int layer) const { return mlps[encoder(layer)].back().outputs; }

  int most_inputs() const {
    int most = 0;
    for (const Mlp& mlp : mlps) {
      for (const Linear& linear : mlp) most = std::max(most, linear.inputs);
    }
    return most;
  }

  void read(float* const* tensors) {
    for (Mlp& mlp : mlps) {
      for (Linear& linear : mlp) linear.theta.read(linear, tensors);
    }
  }
  void write(float* const* tensors) const {
    for (const Mlp& mlp : mlps) {
      for (const Linear& linear : mlp) linear.theta.write(linear, tensors);
    }
  }
};

}  // namespace iwae
