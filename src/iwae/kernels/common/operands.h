// The two operands of a product, in the form that the tile multiplies.
//
// In float32 those are the matrices themselves. In bfloat16 they are rounded copies, in which each cell of 32 bits
// holds two neighbours along the depth. The copies are made just before use, so all that is stored stays float32.
#pragma once

#include "matrix.h"

namespace iwae {

// The right-hand matrix is stored in panels: [depth, PANEL], contiguous.
constexpr int PANEL = 2 * LANES;

constexpr int cells(int depth) { return BF16 ? divide_up(depth, 2) : depth; }

// The left-hand matrix. Row r has cell d at data[r * row_step + d * depth_step].
struct Left {
  const float* data;
  ptrdiff_t row_step, depth_step;

  Left from_row(int row) const { return {data + row * row_step, row_step, depth_step}; }
};

// One thread's working space. A result holds until the next call for the same side.
class Operands {
 public:
  static constexpr int MOST_ROWS = 240;

  // `widest` is the most columns of a left-hand matrix, and the most rows of a panel.
  explicit Operands(int widest) : left_(BF16 ? MOST_ROWS : 0, widest), panel_(BF16 ? cells(widest) : 0, PANEL) {}

  // x[rows, columns], with the depth along the columns. They are padded with zeros to whole vectors.
  Left rows_of(const Matrix& x, Range rows, Range columns) const {
    if constexpr (!BF16) return {x[rows.begin] + columns.begin, x.stride(), 1};
    const ptrdiff_t stride = round_up(columns.size(), LANES) / 2;
    for (int row = 0; row < rows.size(); ++row) {
      const float* from = x[rows.begin + row] + columns.begin;
      float* to = left_[0] + row * stride;
      for (int column = 0; column < columns.size(); column += LANES) store_bf16(to + column / 2, load(from + column));
    }
    return {left_[0], stride, 1};
  }

  // The transpose of x[rows, : columns], with the depth along the rows.
  Left columns_of(const Matrix& x, Range rows, int columns) const {
    if constexpr (!BF16) return {x[rows.begin], 1, x.stride()};
    pair_rows(x[rows.begin], x.stride(), rows.size(), columns, left_[0], left_.stride());
    return {left_[0], 1, left_.stride()};
  }

  const float* panel(const float* values, int depth) const {
    if constexpr (!BF16) return values;
    pair_rows(values, PANEL, depth, PANEL, panel_[0], PANEL);
    return panel_[0];
  }

 private:
  static IWAE_INLINE void pair_rows(const float* from, ptrdiff_t from_stride, int rows, int columns, float* to,
                                    ptrdiff_t to_stride) {
    for (int row = 0; row < rows; row += 2, from += 2 * from_stride, to += to_stride) {
      for (int column = 0; column < columns; column += LANES) {
        store(to + column, paired(load(from + column), row + 1 < rows ? load(from + from_stride + column) : Vec{}));
      }
    }
  }

  Matrix left_, panel_;
};

}  // namespace iwae
