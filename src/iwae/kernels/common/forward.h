// The forward pass, from examples to log weights. Training and evaluation share it.
#pragma once

#include "densities.h"
#include "division.h"
#include "inputs.h"

namespace iwae {

// The samples to compute, grouped by example. Each is one row of the activations.
struct Draws {
  std::vector<int> first_row{0};  // [examples + 1]
  std::vector<int> example, sample;
  const int64_t* ids = nullptr;  // [examples]: the numbers that key their noise

  Draws(int max_examples, int max_rows) {
    first_row.reserve(max_examples + 1);
    example.reserve(max_rows);
    sample.reserve(max_rows);
  }
  int examples() const { return int(first_row.size()) - 1; }
  int rows() const { return int(sample.size()); }
  Range rows_of(Range examples) const { return {first_row[examples.begin], first_row[examples.end]}; }

  void restart(const int64_t* example_ids) {
    ids = example_ids;
    first_row.resize(1);
    example.clear();
    sample.clear();
  }
  void add(int sample_number) {
    example.push_back(examples());
    sample.push_back(sample_number);
  }
  void end_example() { first_row.push_back(rows()); }
  void fill(const int64_t* example_ids, int count, Range samples) {
    restart(example_ids);
    for (; count > 0; --count) {
      for (int number = samples.begin; number < samples.end; ++number) add(number);
      end_example();
    }
  }
};

class Forward {
 public:
  const Network& network;
  Inputs inputs;
  std::vector<std::vector<Matrix>> outputs;  // [mlp][linear]: [rows, width]. The first encoder has a row per example.
  std::vector<Matrix> noise, h;              // [layer]: [rows, units]

  // `few_rows` is the most rows that are divided by columns.
  Forward(const Network& model, int examples, int rows, int few_rows)
      : network(model), inputs(model, examples), few_rows_(few_rows), terms_(SLICES, rows), constants_(examples) {
    for (const Mlp& mlp : network.mlps) {
      const int mlp_rows = outputs.empty() ? examples : rows;
      auto& matrices = outputs.emplace_back();
      for (const Linear& linear : mlp) matrices.emplace_back(mlp_rows, linear.panels() * PANEL);
    }
    for (int layer = 0; layer < network.layers; ++layer) {
      noise.emplace_back(rows, network.latent(layer));
      h.emplace_back(rows, network.latent(layer));
    }
  }

  template <class Value>
  void set_example(int example, const Value* values, float full_scale = 0, uint64_t key = 0) {
    constants_[example] = inputs.set(example, values, full_scale, key);
  }

  // With GRADIENT, each decoder's last output is left as the derivative of its log density.
  template <bool GRADIENT>
  void run(const Draws& draws, uint64_t noise_key, Worker& worker) {
    for (int layer = 0; layer < network.layers; ++layer) encode(layer, draws, child(noise_key, layer), worker);
    for (int layer = network.layers - 1; layer >= 0; --layer) decode<GRADIENT>(layer, draws, worker);
  }

  float log_weight(const Draws& draws, int row) const {
    float total = constants_[draws.example[row]];
    for (int slice = 0; slice < slices(draws.examples()); ++slice) total += terms_[slice][row];
    return total;
  }

  int rows(int mlp, const Draws& draws) const { return mlp == 0 ? draws.examples() : draws.rows(); }
  int slices(int rows) const { return rows <= few_rows_ ? SLICES : 1; }
  Division divide(Shape shape, int rows, const Worker& worker) const { return {shape, rows, slices(rows) > 1, worker}; }

  // Null for binary examples, which the first layer reads as lists of pixels.
  const Matrix* input(int mlp, int linear) const {
    if (linear > 0) return &outputs[mlp][linear - 1];
    if (mlp == 0) return inputs.binary() ? nullptr : &inputs.dense;
    return &h[mlp < network.layers ? mlp - 1 : mlp - network.layers];
  }

 private:
  void encode(int layer, const Draws& draws, uint64_t key, Worker& worker) {
    const int mlp = network.encoder(layer);
    const bool top = layer + 1 == network.layers;
    run_mlp(mlp, draws, worker, [&](Range block, int slice, Range columns) {
      const Range samples = layer == 0 ? draws.rows_of(block) : block;
      for (int row = samples.begin; row < samples.end; ++row) {
        const int example = draws.example[row];
        const float* heads = outputs[mlp].back()[layer == 0 ? example : row];
        const uint64_t row_key = child(child(key, draws.ids[example]), draws.sample[row]);
        float term = draw(heads, columns, row_key, network.units[layer].data(), network.latent(layer), top,
                          noise[layer][row], h[layer][row]);
        terms_[slice][row] = layer == 0 ? term : terms_[slice][row] + term;
      }
    });
  }

  template <bool GRADIENT>
  void decode(int layer, const Draws& draws, Worker& worker) {
    const int mlp = network.decoder(layer);
    run_mlp(mlp, draws, worker, [&](Range block, int slice, Range columns) {
      for (int row = block.begin; row < block.end; ++row) {
        float* heads = outputs[mlp].back()[row];
        const float* x = inputs.target[draws.example[row]];
        if (layer > 0) {
          terms_[slice][row] += latent_gaussian<GRADIENT>(heads, h[layer - 1][row], columns, network.latent(layer - 1));
        } else if (inputs.binary()) {
          terms_[slice][row] += bernoulli<GRADIENT>(heads, x, columns);
        } else {
          terms_[slice][row] += gaussian<GRADIENT>(heads, x, columns, network.min_sigma);
        }
      }
    });
  }

  // finish(rows, slice, columns) receives each piece of the last layer while it is still in the cache.
  template <class Finish>
  void run_mlp(int mlp, const Draws& draws, Worker& worker, Finish finish) {
    const int depth = int(network.mlps[mlp].size());
    for (int index = 0; index < depth; ++index) {
      const Linear& linear = network.mlps[mlp][index];
      const Division own = divide(linear, rows(mlp, draws), worker);
      const Matrix *x = input(mlp, index), &y = outputs[mlp][index];
      const bool last = index + 1 == depth;
      for_blocks(own.rows, ROW_BLOCK, [&](Range block) {
        if (x) multiply(linear, *x, y, block, own.own_panels(), *worker.operands);
        for (int row = block.begin; !x && row < block.end; ++row) {
          add_rows(linear, inputs.pixels_on(row), inputs.count_on(row), y[row], own.own_panels());
        }
        if (!last) return apply_tanh(y, block, own.own_columns());
        for (int slice = own.own_slices.begin; slice < own.own_slices.end; ++slice) {
          finish(block, slice, linear.columns(own.panels(slice)));
        }
      });
      if (last || own.by_columns()) worker.barrier();  // divided by rows, a thread goes on with its own
    }
  }

  static void apply_tanh(const Matrix& y, Range rows, Range columns) {
    for (int row = rows.begin; row < rows.end; ++row) {
      float* values = y[row];
      for (int column = columns.begin; column < columns.end; column += LANES)
        store(values + column, tanh(load(values + column)));
    }
  }

  int few_rows_;
  Matrix terms_;  // [slice, row]: parts of log w
  std::vector<float> constants_;
};

}  // namespace iwae
