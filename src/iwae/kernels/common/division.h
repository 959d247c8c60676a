// How threads divide one layer's work.
//
// With few rows the weights outweigh the activations, so each thread owns some columns in every pass, and weights
// never move between cores. With many rows, threads divide the rows. A sum over columns is always cut into the same
// slices, which depend on the shape alone, so no result depends on the number of threads.
#pragma once

#include "linear.h"
#include "team.h"

namespace iwae {

constexpr int SLICES = 4;
constexpr int FEW_ROWS = 256;
constexpr int ROW_BLOCK = 120;  // rows whose activations stay in the L2 cache
static_assert(2 * ROW_BLOCK <= Operands::MOST_ROWS);

struct Division {
  Shape shape;
  int slices;        // SLICES when divided by columns, else 1
  Range own_slices;  // this thread's
  Range rows;

  Division(Shape layer, int all_rows, bool by_columns, const Worker& worker)
      : shape(layer),
        slices(by_columns ? SLICES : 1),
        own_slices(by_columns ? worker.share({0, SLICES}) : Range{0, 1}),
        rows(by_columns ? Range{0, all_rows} : worker.share({0, all_rows}, TILE_ROWS)) {}

  bool by_columns() const { return slices > 1; }
  Range panels(int slice) const { return Range{0, shape.panels()}.part(slice, slices, shape.granule()); }
  Range own_panels() const {
    return own_slices.size() ? Range{panels(own_slices.begin).begin, panels(own_slices.end - 1).end} : Range{0, 0};
  }
  Range own_columns() const { return shape.columns(own_panels()); }
};

}  // namespace iwae
