// The derivative with respect to a linear layer's input, from `delta` [rows, width], that with respect to its output.
#pragma once

#include "../common/linear.h"

namespace iwae {

constexpr int DEPTH_BLOCK = 256;  // the depth of a panel that stays in the L1 cache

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

// result[rows, :] = delta[rows, columns] W[:, columns]^T. `panel` is working space of [DEPTH_BLOCK, PANEL].
inline void input_gradient(const Linear& linear, const Matrix& delta, Range rows, Range columns, const Matrix& result,
                           float* panel, const Operands& operands) {
  const int blocks = std::max(1, divide_up(columns.size(), DEPTH_BLOCK));  // no columns give zeros
  for (int block = 0; block < blocks; ++block) {
    const Range depth = columns.part(block, blocks, LANES);
    const Left left = operands.rows_of(delta, rows, depth);
    for (int input = 0; input < linear.inputs; input += PANEL) {
      const int count = std::min(PANEL, linear.inputs - input);
      transpose_weights(linear, input, count, depth, panel);
      const float* weights = operands.panel(panel, depth.size());
      for_tiles(rows, count, [&](auto tile, int first) IWAE_LAMBDA {
        if (block > 0)
          tile.each([&](int row, int column, Vec& sum) { sum = load(result[first + row] + input + column); });
        tile.accumulate(left.from_row(first - rows.begin), weights, depth.size());
        tile.each([&](int row, int column, Vec& sum) { store(result[first + row] + input + column, sum); });
      });
    }
  }
}

}  // namespace iwae
