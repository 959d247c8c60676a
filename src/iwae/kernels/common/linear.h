// A linear layer, stored in panels of output columns, and its forward product.
#pragma once

#include "tile.h"

namespace iwae {

// With two heads, a panel holds LANES means and then the same units' log sigmas, so one thread sees both.
struct Shape {
  int inputs, outputs, heads;

  int units_per_panel() const { return PANEL / heads; }
  int panels() const { return divide_up(outputs, units_per_panel()); }
  int width() const { return heads * round_up(outputs, LANES); }
  int panel_rows() const { return round_up(inputs, LANES); }
  int column(int head, int unit) const { return unit / LANES * LANES * heads + head * LANES + unit % LANES; }
  Range columns(Range panels) const {
    return {std::min(panels.begin * PANEL, width()), std::min(panels.end * PANEL, width())};
  }
  // Threads divide a layer at cache lines of units.
  int granule() const { return divide_up(LINE, units_per_panel()); }
};

// One value for each weight and bias: the parameters themselves, or one of Adam's moments. Padding stays zero.
struct Packed {
  Matrix weights;  // [panels, panel_rows * PANEL]
  Matrix bias;     // [1, width]

  explicit Packed(Shape shape) : weights(shape.panels(), shape.panel_rows() * PANEL), bias(1, shape.panels() * PANEL) {}

  // Calls copy(ours, theirs) for each value. PyTorch has weight [outputs, inputs] and bias [outputs] for each head.
  template <class Copy>
  void pair_with(Shape shape, float* const*& tensors, Copy copy) const {
    for (int head = 0; head < shape.heads; ++head) {
      float *their_weights = *tensors++, *their_bias = *tensors++;
      for_blocks({0, shape.outputs}, LANES, [&](Range units) {
        int column = shape.column(head, units.begin);
        float* ours = weights[column / PANEL] + column % PANEL;
        float* theirs = their_weights + ptrdiff_t(units.begin) * shape.inputs;
        for (ptrdiff_t input = 0; input < shape.inputs; ++input) {
          for (ptrdiff_t lane = 0; lane < units.size(); ++lane)
            copy(ours[input * PANEL + lane], theirs[lane * shape.inputs + input]);
        }
        for (int lane = 0; lane < units.size(); ++lane) copy(bias[0][column + lane], their_bias[units.begin + lane]);
      });
    }
  }
  void read(Shape shape, float* const*& tensors) {
    pair_with(shape, tensors, [](float& ours, float& theirs) { ours = theirs; });
  }
  void clear(Shape shape) {
    std::fill(weights[0], weights[shape.panels()], 0.0f);
    std::fill(bias[0], bias[1], 0.0f);
  }
  void write(Shape shape, float* const*& tensors) const {
    pair_with(shape, tensors, [](float& ours, float& theirs) { theirs = ours; });
  }
};

struct Linear : Shape {
  Packed theta;

  explicit Linear(Shape shape) : Shape(shape), theta(shape) {}
};

// y[rows, panels] = x[rows, :] W[:, panels] + b[panels]
inline void multiply(const Linear& linear, const Matrix& x, const Matrix& y, Range rows, Range panels,
                     const Operands& operands) {
  const Left left = operands.rows_of(x, rows, {0, linear.inputs});
  const int panel_size = linear.inputs * PANEL;
  const int share = round_up(divide_up(panel_size, divide_up(rows.size(), TILE_ROWS)), LINE);
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    const float* weights = operands.panel(linear.theta.weights[panel], linear.inputs);
    const float* bias = linear.theta.bias[0] + panel * PANEL;
    int fetched = panel + 1 < panels.end ? 0 : panel_size;
    for_tiles(rows, linear.width() - panel * PANEL, [&](auto tile, int first) IWAE_LAMBDA {
      if (fetched < panel_size)
        prefetch(linear.theta.weights[panel + 1] + fetched, std::min(share, panel_size - fetched));
      fetched += share;
      tile.each([&](int, int column, Vec& sum) { sum = load(bias + column); });
      tile.accumulate(left.from_row(first - rows.begin), weights, linear.inputs);
      tile.each([&](int row, int column, Vec& sum) { store(y[first + row] + panel * PANEL + column, sum); });
    });
  }
}

template <int PANELS>
IWAE_INLINE void add_panels(const Linear& linear, const int* on, int count, float* y, int first_panel) {
  Tile<PANELS, 2> tile;  // here a tile's row is a panel
  const float* weights = linear.theta.weights[first_panel];
  const ptrdiff_t stride = linear.theta.weights.stride();
  tile.each([&](int panel, int column, Vec& sum) {
    sum = load(linear.theta.bias[0] + (first_panel + panel) * PANEL + column);
  });
  for (int index = 0; index < count; ++index) {
    const float* row = weights + on[index] * PANEL;
    tile.each([&](int panel, int column, Vec& sum) { sum += load(row + panel * stride + column); });
  }
  tile.each([&](int panel, int column, Vec& sum) { store(y + (first_panel + panel) * PANEL + column, sum); });
}

// The same product for one binary example: adds up the weight rows of the pixels that are on.
inline void add_rows(const Linear& linear, const int* on, int count, float* y, Range panels) {
  int panel = panels.begin;
  for (; panel + 4 <= panels.end; panel += 4) add_panels<4>(linear, on, count, y, panel);
  for (; panel + 2 <= panels.end; panel += 2) add_panels<2>(linear, on, count, y, panel);
  if (panel < panels.end) add_panels<1>(linear, on, count, y, panel);
}

}  // namespace iwae
