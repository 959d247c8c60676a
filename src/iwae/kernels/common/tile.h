// The register tile that does every matrix product.
#pragma once

#include <type_traits>

#include "matrix.h"

namespace iwae {

// The right-hand matrix is stored in panels: [depth, PANEL], contiguous.
constexpr int PANEL = 2 * LANES;
// Multiples of 5 divide the paper's batch and all its widths but 784.
constexpr int TILE_ROWS = LANES == 16 ? 10 : 5;

template <int ROWS, int VECTORS>
struct Tile {
  static constexpr int HEIGHT = ROWS;
  Vec sums[ROWS][VECTORS];

  // body(row, column, sum), for each vector of the tile.
  template <class Body>
  IWAE_INLINE void each(Body body) {
    IWAE_UNROLL for (int row = 0; row < ROWS; ++row) {
      IWAE_UNROLL for (int vector = 0; vector < VECTORS; ++vector) body(row, vector * LANES, sums[row][vector]);
    }
  }

  // sums[r, :] += a[r * row_step + d * depth_step] * panel[d, :], for d in order.
  IWAE_INLINE void accumulate(const float* a, ptrdiff_t row_step, ptrdiff_t depth_step, const float* panel, int depth) {
    _Pragma("GCC unroll 2") for (int d = 0; d < depth; ++d, a += depth_step, panel += PANEL) {
      Vec b[VECTORS];
      IWAE_UNROLL for (int vector = 0; vector < VECTORS; ++vector) b[vector] = load(panel + vector * LANES);
      IWAE_UNROLL for (int row = 0; row < ROWS; ++row) {
        Vec factor = splat(a[row * row_step]);
        IWAE_UNROLL for (int vector = 0; vector < VECTORS; ++vector) {
          sums[row][vector] = fma(factor, b[vector], sums[row][vector]);
        }
      }
    }
  }
};

template <int ROWS, int VECTORS, class Body>
IWAE_INLINE void tiles_of_at_most(Range rows, Body body) {
  for (; rows.size() >= ROWS; rows.begin += ROWS) body(Tile<ROWS, VECTORS>{}, rows.begin);
  if constexpr (ROWS > 1) tiles_of_at_most<ROWS / 2, VECTORS>(rows, body);
}

// Covers `rows` of one panel with zeroed tiles: body(tile, first row). A last panel may hold only one vector.
template <class Body>
IWAE_INLINE void for_tiles(Range rows, int columns, Body body) {
  if (columns > LANES) {
    tiles_of_at_most<TILE_ROWS, 2>(rows, body);
  } else {
    tiles_of_at_most<10, 1>(rows, body);
  }
}

IWAE_INLINE void prefetch(const float* first, int count) {
  for (int offset = 0; offset < count; offset += LINE) __builtin_prefetch(first + offset, 0, 2);
}

}  // namespace iwae
