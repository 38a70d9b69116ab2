#pragma once

#include "kernels/rowwise.h"

namespace lockstep::kernels {

// Cuts f32 matrices that stand one below the other into blocks that do so too, row after row of
// them, with zeros past a matrix's edges. With `join`, it puts the blocks together again.
struct CopyBlocks {
  static constexpr const char* kName = "copy_blocks";

  In from;
  Out to;
  int64_t matrix_rows = 0;
  int64_t block_rows = 0;
  bool join = false;

  int64_t tasks() const { return join ? from.rows : to.rows; }
  template <class Team>
  LS_TASK void Task(int64_t block_row, Team team) const {
    const int64_t matrix_cols = join ? to.cols : from.cols;
    const int64_t block_cols = join ? from.cols : to.cols;
    const int64_t across = (matrix_cols + block_cols - 1) / block_cols;
    const int64_t down = (matrix_rows + block_rows - 1) / block_rows;
    const int64_t block = block_row / block_rows;
    const int64_t row_in_matrix = block / across % down * block_rows + block_row % block_rows;
    const int64_t row = block / across / down * matrix_rows + row_in_matrix;
    ForCols(block_cols, team, [&](int64_t i) {
      const int64_t col = block % across * block_cols + i;
      const bool inside = row_in_matrix < matrix_rows && col < matrix_cols;
      if (!join) to.row<float>(block_row)[i] = inside ? from.row<float>(row)[col] : 0;
      if (join && inside) to.row<float>(row)[col] = from.row<float>(block_row)[i];
    });
  }
  LS_SCALARS(matrix_rows, block_rows, join)
  auto operands() { return std::tie(from, to); }
};

}  // namespace lockstep::kernels
