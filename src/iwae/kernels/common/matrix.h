// Storage. Rows start on cache lines, so two threads that own different rows or panels share no line.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>

#include "simd.h"

namespace iwae {

constexpr int LINE = 16;  // floats in a cache line

constexpr int divide_up(int size, int step) { return (size + step - 1) / step; }
constexpr int round_up(int size, int step) { return divide_up(size, step) * step; }

struct Range {
  int begin, end;

  int size() const { return end - begin; }
  // Part `index` of `count` nearly equal parts, cut at multiples of `granule`.
  Range part(int index, int count, int granule = 1) const {
    auto cut = [&](int64_t at) {
      return std::min(end, begin + int(divide_up(size(), granule) * at / count) * granule);
    };
    return {cut(index), cut(index + 1)};
  }
};

template <class Body>
IWAE_INLINE void for_blocks(Range range, int size, Body body) {
  for (int first = range.begin; first < range.end; first += size) body(Range{first, std::min(first + size, range.end)});
}

// Starts as zeros, padding included.
class Matrix {
 public:
  Matrix() = default;
  Matrix(int64_t rows, int columns) : stride_(round_up(columns, std::max(LINE, LANES))) {
    if (stride_ % 256 == 0) stride_ += LINE;  // else a column falls into a few cache sets
    size_t count = size_t(rows) * stride_;
    data_.reset(new (ALIGNMENT) float[count]());
  }

  float* operator[](ptrdiff_t row) const { return data_.get() + row * stride_; }
  ptrdiff_t stride() const { return stride_; }

 private:
  static constexpr std::align_val_t ALIGNMENT{128};
  struct Free {
    void operator()(float* data) const { operator delete[](data, ALIGNMENT); }
  };
  ptrdiff_t stride_ = 0;
  std::unique_ptr<float[], Free> data_;
};

}  // namespace iwae
