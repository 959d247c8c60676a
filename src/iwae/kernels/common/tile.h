// The register tile that does every matrix product.
#pragma once

#include <type_traits>

#include "operands.h"

namespace iwae {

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

  // sums[r, :] += left[r, d] * panel[d, :], for d in order. Both come from `Operands`.
  IWAE_INLINE void accumulate(Left left, const float* panel, int depth) {
    const float* a = left.data;
    _Pragma("GCC unroll 2") for (int d = cells(depth); d > 0; --d, a += left.depth_step, panel += PANEL) {
      Bits b[VECTORS];
      IWAE_UNROLL for (int vector = 0; vector < VECTORS; ++vector) b[vector] = load<Bits>(panel + vector * LANES);
      IWAE_UNROLL for (int row = 0; row < ROWS; ++row) {
        const Bits factor = load<uint32_t>(a + row * left.row_step) + Bits{};
        IWAE_UNROLL for (int vector = 0; vector < VECTORS; ++vector) {
          sums[row][vector] = add_product(factor, b[vector], sums[row][vector]);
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
