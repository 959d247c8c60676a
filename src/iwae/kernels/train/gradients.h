// The two backward products of a linear layer. `delta` [rows, width] is the derivative with respect to its output.
#pragma once

#include "../common/division.h"
#include "../common/inputs.h"
#include "adam.h"

namespace iwae {

constexpr int DEPTH_BLOCK = 256;  // the depth of a panel that stays in the L1 cache

// One thread's working space.
struct Scratch {
  Matrix panel;     // [DEPTH_BLOCK, PANEL]
  Matrix gradient;  // [panels, (inputs + 1) * PANEL]: sums so far, when the rows come in several blocks
  Matrix sparse;    // [features, PANEL], zero between uses

  explicit Scratch(const Network& network) : panel(1, DEPTH_BLOCK * PANEL), sparse(1, network.features * PANEL) {
    size_t size = 0;
    for (const Mlp& mlp : network.mlps) {
      for (const Linear& linear : mlp) size = std::max(size, size_t(linear.panels()) * (linear.inputs + 1));
    }
    gradient = Matrix(size, PANEL);
  }
};

// panel [columns, PANEL] = W[first_input : first_input + count, columns] transposed.
inline void transpose_weights(const Linear& linear, int first_input, int count, Range columns, float* panel) {
  for (int column = columns.begin; column < columns.end; column += LANES, panel += LANES * PANEL) {
    const float* weights = linear.theta.weights[column / PANEL] + first_input * PANEL + column % PANEL;
    for (int input = 0; input < count; input += LANES) {
      Vec block[LANES];
      IWAE_UNROLL for (int lane = 0; lane < LANES; ++lane) block[lane] = load(weights + (input + lane) * PANEL);
      transpose(block);
      IWAE_UNROLL for (int lane = 0; lane < LANES; ++lane) store(panel + lane * PANEL + input, block[lane]);
    }
  }
}

// result[rows, :] = delta[rows, columns] W[:, columns]^T
inline void input_gradient(const Linear& linear, const Matrix& delta, Range rows, Range columns, const Matrix& result, Scratch& scratch) {
  const int blocks = std::max(1, divide_up(columns.size(), DEPTH_BLOCK));  // no columns give zeros
  for (int block = 0; block < blocks; ++block) {
    const Range depth = columns.part(block, blocks, LANES);
    for (int input = 0; input < linear.inputs; input += PANEL) {
      const int count = std::min(PANEL, linear.inputs - input);
      transpose_weights(linear, input, count, depth, scratch.panel[0]);
      for_tiles(rows, count, [&](auto tile, int first) {
        if (block > 0) tile.each([&](int row, int column, Vec& sum) { sum = load(result[first + row] + input + column); });
        tile.accumulate(delta[first] + depth.begin, delta.stride(), 1, scratch.panel[0], depth.size());
        tile.each([&](int row, int column, Vec& sum) { store(result[first + row] + input + column, sum); });
      });
    }
  }
}

// The loss's gradient is the sum over rows of weights[row] * x[row]^T delta[row]. It goes from registers into Adam.
struct Update {
  Linear& linear;
  Moments& moments;
  const Matrix& delta;
  const float* weights;  // [rows]
  int rows;
  AdamStep adam;
  Scratch& scratch;

  void dense(const Matrix& x, Range panels) const {
    const int blocks = divide_up(rows, DEPTH_BLOCK);
    const AdamStep step = adam;  // a local copy stays in registers
    for (int number = 0; number < blocks; ++number) {
      const Range block = Range{0, rows}.part(number, blocks);
      const bool first_block = number == 0, last_block = number + 1 == blocks;
      for (int panel = panels.begin; panel < panels.end; ++panel) {
        float* sums = scratch.gradient[0] + ptrdiff_t(panel - panels.begin) * (linear.inputs + 1) * PANEL;
        Tile<1, 2> bias{};
        if (!first_block) bias.each([&](int, int column, Vec& sum) { sum = load(sums + linear.inputs * PANEL + column); });
        for (int row = block.begin; row < block.end; ++row) {
          float* packed = scratch.panel[0] + (row - block.begin) * PANEL;
          bias.each([&](int, int column, Vec& sum) {
            store(packed + column, weighted(row, panel, column));
            sum += load(packed + column);
          });
        }
        if (last_block) {
          update_bias(panel, bias);
        } else {
          bias.each([&](int, int column, Vec& sum) { store(sums + linear.inputs * PANEL + column, sum); });
        }
        const Slots slots = weight_slots(panel);
        for_tiles({0, linear.inputs}, linear.width() - panel * PANEL, [&](auto tile, int input) {
          auto offset = [&](int row, int column) { return (input + row) * PANEL + column; };
          if (last_block) {
            tile.each([&](int row, int column, Vec&) { if (column % LINE == 0) prefetch_slots(slots, offset(row, column)); });
          }
          if (!first_block) tile.each([&](int row, int column, Vec& sum) { sum = load(sums + offset(row, column)); });
          tile.accumulate(x[block.begin] + input, 1, x.stride(), scratch.panel[0], block.size());
          if (last_block) {
            tile.each([&](int row, int column, Vec& sum) { step.apply(slots, offset(row, column), sum); });
          } else {
            tile.each([&](int row, int column, Vec& sum) { store(sums + offset(row, column), sum); });
          }
        });
      }
    }
  }

  // For binary examples: each adds its delta to the rows of the pixels that are on.
  void sparse(const Inputs& inputs, Range panels) const {
    float* sums = scratch.sparse[0];
    const AdamStep step = adam;
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      Tile<1, 2> bias{};
      for (int row = 0; row < rows; ++row) {
        const Vec left = weighted(row, panel, 0), right = weighted(row, panel, LANES);
        bias.sums[0][0] += left;
        bias.sums[0][1] += right;
        const int *on = inputs.pixels_on(row), count = inputs.count_on(row);
        for (int index = 0; index < count; ++index) {
          float* sum = sums + on[index] * PANEL;
          store(sum, load(sum) + left);
          store(sum + LANES, load(sum + LANES) + right);
        }
      }
      update_bias(panel, bias);
      const Slots slots = weight_slots(panel);
      const int size = linear.inputs * PANEL, stride = linear.width() - panel * PANEL > LANES ? LANES : PANEL;
      for (int offset = 0; offset < size; offset += stride) {
        step.apply(slots, offset, load(sums + offset));
        store(sums + offset, Vec{});
      }
    }
  }

 private:
  IWAE_INLINE Vec weighted(int row, int panel, int column) const { return weights[row] * load(delta[row] + panel * PANEL + column); }

  Slots weight_slots(int panel) const { return {linear.theta.weights[panel], moments.m.weights[panel], moments.v.weights[panel]}; }

  void update_bias(int panel, Tile<1, 2> gradient) const {
    const Slots slots{linear.theta.bias[0], moments.m.bias[0], moments.v.bias[0]};
    gradient.each([&](int, int column, Vec& sum) { adam.apply(slots, panel * PANEL + column, sum); });
  }

  static IWAE_INLINE void prefetch_slots(Slots slots, int offset) {
    __builtin_prefetch(slots.theta + offset);
    __builtin_prefetch(slots.m + offset);
    __builtin_prefetch(slots.v + offset);
  }
};

}  // namespace iwae
