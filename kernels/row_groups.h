#pragma once

#include "kernels/kernel.h"

namespace lockstep::kernels {

// A tensor's rows, in groups that stand one below the other: each expert's tokens, or the matrices
// of a stack.
struct RowGroups {
  static RowGroups Equal(int64_t rows, int64_t count) { return {.count = count, .rows = rows}; }
  // A window of `rows` sorted rows, from `first` on.
  static RowGroups Sorted(const Tensor& starts, int64_t first, int64_t rows) {
    return {starts, starts.rows - 1, rows, first};
  }

  // A group's first row, which is also the end of the group before.
  LS_PORTABLE int64_t Begin(int64_t group) const {
    if (!starts) return group * (rows / count);
    const int64_t row = starts.data<int>()[group] - first;
    return row < 0 ? 0 : (row < rows ? row : rows);
  }
  // These groups, with their starts in `copy`, where the host can read them.
  RowGroups OnHost(Stream& stream, int* copy) const {
    if (!starts) return *this;
    stream.Download(copy, starts.data(), starts.bytes());
    return Sorted(Tensor::Dense(DType::kI32, starts.rows, 1, copy), first, rows);
  }

  In starts;  // i32 [count + 1]; absent if the groups are equal
  int64_t count = 1;
  int64_t rows = 0;
  int64_t first = 0;  // the row, as `starts` counts, that the tensor begins with

  LS_SCALARS(count, rows, first)
};

}  // namespace lockstep::kernels
