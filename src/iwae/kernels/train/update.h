// A linear layer's weight gradient, which goes from registers straight into Adam.
#pragma once

#include "../common/inputs.h"
#include "adam.h"
#include "input_gradient.h"

namespace iwae {

constexpr int UPDATE_ROWS = 100;  // rows whose inputs and deltas share the L1 cache

// One thread's working space.
struct Scratch {
  Matrix panel;     // [DEPTH_BLOCK, PANEL]
  Matrix gradient;  // [panels, inputs + 1, PANEL]: the sums so far, when the rows come in several blocks
  Matrix sparse;    // [features, PANEL], zero between uses
  Operands operands;

  explicit Scratch(const Network& network)
      : panel(1, DEPTH_BLOCK * PANEL),
        sparse(1, network.features * PANEL),
        operands(std::max(network.most_inputs(), DEPTH_BLOCK)) {
    size_t size = 0;
    for (const Mlp& mlp : network.mlps) {
      for (const Linear& linear : mlp) size = std::max(size, size_t(linear.panels()) * (linear.inputs + 1));
    }
    gradient = Matrix(size, PANEL);
  }
};

// The loss's gradient is the sum over rows of weights[row] * x[row]^T delta[row].
struct Update {
  Linear& linear;
  Moments& moments;
  const Matrix& delta;   // [rows, width]
  const float* weights;  // [rows]
  int rows;
  AdamStep adam;
  Scratch& scratch;

  void dense(const Matrix& x, Range panels) const {
    const int blocks = divide_up(rows, UPDATE_ROWS);
    for (int number = 0; number < blocks; ++number) {
      const Range block = Range{0, rows}.part(number, blocks);
      const Left left = scratch.operands.columns_of(x, block, linear.inputs);
      for (int panel = panels.begin; panel < panels.end; ++panel) {
        float* sums = scratch.gradient[0] + ptrdiff_t(panel - panels.begin) * (linear.inputs + 1) * PANEL;
        pack(block, panel, sums + linear.inputs * PANEL);
        if (block.end < rows) {
          add_to_sums(left, block, panel, sums);
        } else {
          update_bias(panel, sums + linear.inputs * PANEL);
          add_and_update(left, block, panel, sums);
        }
      }
    }
  }

  // For binary examples: each adds its delta to the rows of the pixels that are on.
  void sparse(const Inputs& inputs, Range panels) const {
    float* sums = scratch.sparse[0];
    const AdamStep step = adam;  // a local copy stays in registers
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      float bias[PANEL] = {};
      for (int row = 0; row < rows; ++row) {
        const Vec left = weighted(row, panel, 0), right = weighted(row, panel, LANES);
        auto add_to = [&](float* sum) IWAE_LAMBDA {
          store(sum, load(sum) + left);
          store(sum + LANES, load(sum + LANES) + right);
        };
        add_to(bias);
        const int *on = inputs.pixels_on(row), count = inputs.count_on(row);
        for (int index = 0; index < count; ++index) add_to(sums + on[index] * PANEL);
      }
      update_bias(panel, bias);
      const Slots slots = weight_slots(panel);
      for (int offset = 0, size = linear.inputs * PANEL, next = stride(panel); offset < size; offset += next) {
        slots.prefetch_ahead_of(offset);
        step.apply(slots, offset, load(sums + offset));
        store(sums + offset, Vec{});
      }
    }
  }

 private:
  // Copies the weighted deltas of one panel to scratch.panel, and adds them to the bias's gradient.
  void pack(Range block, int panel, float* bias) const {
    Tile<1, 2> tile{};
    if (block.begin > 0) tile.each([&](int, int column, Vec& sum) { sum = load(bias + column); });
    for (int row = block.begin; row < block.end; ++row) {
      float* packed = scratch.panel[0] + (row - block.begin) * PANEL;
      __builtin_prefetch(delta[row] + (panel + 1) * PANEL, 0, 2);
      tile.each([&](int, int column, Vec& sum) {
        store(packed + column, weighted(row, panel, column));
        sum += load(packed + column);
      });
    }
    tile.each([&](int, int column, Vec& sum) { store(bias + column, sum); });
  }

  void add_to_sums(Left x, Range block, int panel, float* sums) const {
    const float* deltas = scratch.operands.panel(scratch.panel[0], block.size());
    for_tiles({0, linear.inputs}, linear.width() - panel * PANEL, [&](auto tile, int input) IWAE_LAMBDA {
      float* own = sums + input * PANEL;
      if (block.begin > 0) tile.each([&](int row, int column, Vec& sum) { sum = load(own + row * PANEL + column); });
      prefetch(own + TILE_ROWS * PANEL, TILE_ROWS * PANEL);
      tile.accumulate(x.from_row(input), deltas, block.size());
      tile.each([&](int row, int column, Vec& sum) { store(own + row * PANEL + column, sum); });
    });
  }

  // Adam's roots and divisions start just before a tile's product, which hides them. They are those of this tile if
  // they come first, else those of the tile before.
  void add_and_update(Left x, Range block, int panel, const float* sums) const {
    const float* deltas = scratch.operands.panel(scratch.panel[0], block.size());
    const AdamStep step = adam;
    const Slots slots = weight_slots(panel);
    const int next = stride(panel);
    int moved = 0;
    auto move_one = [&]() IWAE_LAMBDA {
      slots.prefetch_ahead_of(moved);
      step.move(slots, moved);
      moved += next;
    };
    for_tiles({0, linear.inputs}, linear.width() - panel * PANEL, [&](auto tile, int input) IWAE_LAMBDA {
      const int first = input * PANEL, limit = step.moves_first() ? first + tile.HEIGHT * PANEL : first;
      while (moved < limit) move_one();
      if (block.begin > 0)
        tile.each([&](int row, int column, Vec& sum) { sum = load(sums + first + row * PANEL + column); });
      tile.accumulate(x.from_row(input), deltas, block.size());
      tile.each([&](int row, int column, Vec& sum)
                    IWAE_LAMBDA { step.absorb(slots, first + row * PANEL + column, sum); });
    });
    while (moved < linear.inputs * PANEL) move_one();
  }

  void update_bias(int panel, const float* gradient) const {
    const Slots slots{linear.theta.bias[0], moments.m.bias[0], moments.v.bias[0]};
    for (int column = 0; column < PANEL; column += LANES)
      adam.apply(slots, panel * PANEL + column, load(gradient + column));
  }

  IWAE_INLINE Vec weighted(int row, int panel, int column) const {
    return weights[row] * load(delta[row] + panel * PANEL + column);
  }

  Slots weight_slots(int panel) const {
    return {linear.theta.weights[panel], moments.m.weights[panel], moments.v.weights[panel]};
  }

  // From one vector of weights to the next: a last panel may be half empty.
  int stride(int panel) const { return linear.width() - panel * PANEL > LANES ? LANES : PANEL; }
};

}  // namespace iwae
