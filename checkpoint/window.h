#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep {

inline bool InRange(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

// Part of a matrix. A vector is a matrix of one column.
struct Rectangle {
  int64_t size() const { return rows * cols; }
  Rectangle Transposed() const { return {first_col, first_row, cols, rows}; }
  Rectangle Meet(const Rectangle& other) const {
    const int64_t row = std::max(first_row, other.first_row);
    const int64_t col = std::max(first_col, other.first_col);
    return {row, col,
            std::max<int64_t>(std::min(first_row + rows, other.first_row + other.rows) - row, 0),
            std::max<int64_t>(std::min(first_col + cols, other.first_col + other.cols) - col, 0)};
  }
  // The smallest that contains both.
  Rectangle Hull(const Rectangle& other) const {
    const int64_t row = std::min(first_row, other.first_row);
    const int64_t col = std::min(first_col, other.first_col);
    return {row, col, std::max(first_row + rows, other.first_row + other.rows) - row,
            std::max(first_col + cols, other.first_col + other.cols) - col};
  }
  // False of an empty `part`. Its numbers may be any, as those of a damaged file are.
  bool Contains(const Rectangle& part) const {
    return InRange(part.rows, 1, rows) && InRange(part.cols, 1, cols) &&
           InRange(part.first_row, first_row, first_row + rows - part.rows) &&
           InRange(part.first_col, first_col, first_col + cols - part.cols);
  }
  bool operator==(const Rectangle&) const = default;

  int64_t first_row = 0;
  int64_t first_col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
};

// The values of a Rectangle, in host memory.
struct Window {
  static Window Dense(const Rectangle& place, float* values) {
    return {place, values, place.cols, 1};
  }

  Window Transposed() const { return {place.Transposed(), values, col_step, row_step}; }
  float* At(int64_t row, int64_t col) const {
    return values + (row - place.first_row) * row_step + (col - place.first_col) * col_step;
  }

  // Takes from `source` the elements that both have, and counts them.
  int64_t Fill(const Window& source) const {
    const Rectangle both = place.Meet(source.place);
    for (int64_t row = both.first_row; both.cols > 0 && row < both.first_row + both.rows; ++row) {
      const float* from = source.At(row, both.first_col);
      float* to = At(row, both.first_col);
      if (col_step == 1 && source.col_step == 1) {
        std::copy_n(from, both.cols, to);
      } else {
        for (int64_t i = 0; i < both.cols; ++i) to[i * col_step] = from[i * source.col_step];
      }
    }
    return both.size();
  }

  Rectangle place;
  float* values = nullptr;
  int64_t row_step = 0;
  int64_t col_step = 0;
};

}  // namespace lockstep
