// The backward pass, from coefficients to updated weights.
//
// Decoders propagate each sample's own derivative of log w, unweighted. The coefficient p enters at their weights,
// and q where the derivative reaches an encoder, so the two may differ at no cost.
#pragma once

#include "../common/forward.h"
#include "update.h"

namespace iwae {

// One thread's view of a step. The coefficients are those of the loss, so their sign is negative.
struct Job {
  const Draws& draws;
  const float *p, *q, *ones;  // [rows]
  bool path_only;
  AdamStep adam;
  Scratch& scratch;
  Worker& worker;
};

class Backward {
 public:
  std::vector<std::vector<Moments>> moments;  // [mlp][linear]

  Backward(Network& network, const Forward& forward, int examples, int rows) : network_(network), forward_(forward) {
    for (const Mlp& mlp : network.mlps) {
      const int mlp_rows = moments.empty() ? examples : rows;
      moments.emplace_back();
      buffers_.emplace_back();
      for (const Linear& linear : mlp) {
        moments.back().emplace_back(linear);
        Buffers& buffers = buffers_.back().emplace_back();
        if (!is_decoder(int(moments.size()) - 1) || &linear != &mlp.back())
          buffers.delta = Matrix(mlp_rows, linear.panels() * PANEL);
        if (&linear == &network.mlps[0][0]) continue;  // x needs no gradient
        for (int slice = 0; slice < SLICES; ++slice) {
          buffers.parts[slice] = Matrix(slice ? std::min(mlp_rows, FEW_ROWS) : mlp_rows, linear.inputs);
        }
      }
    }
  }

  void run(const Job& job) {
    for (int layer = 0; layer < network_.layers; ++layer) through(network_.decoder(layer), job, job.p, true);
    for (int layer = network_.layers - 1; layer >= 0; --layer) {
      // Without the score term the weights get another derivative than the layer below does, which takes two passes.
      const bool two_passes = job.path_only && layer > 0;
      if (two_passes) {
        start_encoder(layer, job, false);
        through(network_.encoder(layer), job, nullptr, true);
      }
      start_encoder(layer, job, job.path_only);
      through(network_.encoder(layer), job, job.ones, layer > 0 && !two_passes);
    }
  }

 private:
  struct Buffers {
    Matrix delta;          // [rows, width]
    Matrix parts[SLICES];  // [rows, inputs]: each slice's share of the derivative with respect to the input
  };

  bool is_decoder(int mlp) const { return mlp >= network_.layers; }

  static IWAE_INLINE Vec total(const Buffers& buffers, int slices, int row, int column) {
    Vec sum = load(buffers.parts[0][row] + column);
    for (int slice = 1; slice < slices; ++slice) sum += load(buffers.parts[slice][row] + column);
    return sum;
  }

  // From the last layer's delta down. Null `weights` leave the parameters as they are.
  void through(int mlp, const Job& job, const float* weights, bool to_input) {
    const int depth = int(network_.mlps[mlp].size()), rows = forward_.rows(mlp, job.draws);
    for (int index = depth - 1; index >= 0; --index) {
      Linear& linear = network_.mlps[mlp][index];
      const Division own = forward_.divide(linear, rows, job.worker);
      const bool last = index + 1 == depth;
      const Matrix& delta = last && is_decoder(mlp) ? forward_.outputs[mlp][index] : buffers_[mlp][index].delta;
      for_blocks(own.rows, 2 * ROW_BLOCK, [&](Range block) {
        if (!last) through_tanh(mlp, index, block, own);
        for (int slice = own.own_slices.begin; slice < own.own_slices.end && (index > 0 || to_input); ++slice) {
          input_gradient(linear, delta, block, linear.columns(own.panels(slice)), buffers_[mlp][index].parts[slice],
                         job.scratch.panel[0], job.scratch.operands);
        }
      });
      job.worker.arrive();
      // Divided by columns, nobody else reads these weights or writes these deltas, so the update need not wait.
      if (!own.by_columns()) job.worker.wait();
      if (weights) {
        const Range panels =
            own.by_columns() ? own.own_panels() : job.worker.share({0, linear.panels()}, linear.granule());
        const Update update{linear, moments[mlp][index], delta, weights, rows, job.adam, job.scratch};
        const Matrix* x = forward_.input(mlp, index);
        x ? update.dense(*x, panels) : update.sparse(forward_.inputs, panels);
      }
      if (own.by_columns()) job.worker.wait();
    }
  }

  void through_tanh(int mlp, int index, Range rows, const Division& own) {
    const Range columns = own.own_columns();
    for (int row = rows.begin; row < rows.end; ++row) {
      const float* y = forward_.outputs[mlp][index][row];
      float* delta = buffers_[mlp][index].delta[row];
      for (int column = columns.begin; column < columns.end; column += LANES) {
        const Vec value = load(y + column);
        store(delta + column, total(buffers_[mlp][index + 1], own.slices, row, column) * fma(-value, value, splat(1)));
      }
    }
  }

  // The delta of an encoder's heads, by h = mean + sigma * noise. The first encoder sums over each example's samples.
  void start_encoder(int layer, const Job& job, bool without_score) {
    const int mlp = network_.encoder(layer), slices = forward_.slices(job.draws.rows());
    const Division own = forward_.divide(network_.mlps[mlp].back(), forward_.rows(mlp, job.draws), job.worker);
    const Range columns = own.own_columns();
    for (int row = own.rows.begin; row < own.rows.end; ++row) {
      const Range samples = layer == 0 ? job.draws.rows_of({row, row + 1}) : Range{row, row + 1};
      for (int column = columns.begin; column < columns.end; column += PANEL) {
        const Vec sigma = exp(load(forward_.outputs[mlp].back()[row] + column + LANES)), precision = 1 / sigma;
        Vec d_mean{}, d_log_sigma{};
        for (int sample = samples.begin; sample < samples.end; ++sample) {
          const Vec epsilon = load(forward_.noise[layer][sample] + column / 2), q = splat(job.q[sample]);
          Vec d_h = latent_gradient(layer, sample, column / 2, q, slices);
          if (without_score) d_h = fma(q * epsilon, precision, d_h);  // h's own route into -log q
          d_mean += d_h;
          d_log_sigma += fma(d_h * sigma, epsilon, without_score ? Vec{} : q);
        }
        float* delta = buffers_[mlp].back().delta[row] + column;
        store(delta, d_mean);
        store(delta + LANES, only_where(first_lanes(network_.latent(layer) - column / 2), d_log_sigma));
      }
    }
  }

  // Through everything that reads h: its decoder, its prior, and the encoder above, whose share is weighted already.
  IWAE_INLINE Vec latent_gradient(int layer, int row, int unit, Vec q, int slices) const {
    const Vec from_decoder = total(buffers_[network_.decoder(layer)][0], slices, row, unit);
    if (layer + 1 == network_.layers) return q * (from_decoder - load(forward_.h[layer][row] + unit));
    const Vec d_prior_mean = load(forward_.outputs[network_.decoder(layer + 1)].back()[row] + 2 * unit);
    return fma(q, from_decoder - d_prior_mean, total(buffers_[network_.encoder(layer + 1)][0], slices, row, unit));
  }

  Network& network_;
  const Forward& forward_;
  std::vector<std::vector<Buffers>> buffers_;  // [mlp][linear]
};

}  // namespace iwae
