#pragma once

#include "kernels/kernel.h"

namespace lockstep::kernels {

// Copies between a part of each head of `fused`, from its column `first` on, and the whole heads of
// `part`.
struct CopyHeads {
  static constexpr const char* kName = "copy_heads";

  In from;
  Out to;
  int heads = 1;
  int first = 0;

  // The tensor with the narrower heads is the part, and the other the fused one.
  LS_PORTABLE int64_t part_cols() const { return from.cols < to.cols ? from.cols : to.cols; }
  // Where a column of the part lies in `tensor`, which is either.
  LS_PORTABLE int ColumnIn(const Tensor& tensor, int col) const {
    const int width = static_cast<int>(part_cols()) / heads;
    if (tensor.cols == part_cols()) return col;
    return col / width * (static_cast<int>(tensor.cols) / heads) + first + col % width;
  }

  int64_t bytes() const { return 2 * to.rows * part_cols() * SizeOf(to.dtype); }
  LS_SCALARS(heads, first)
  auto operands() { return std::tie(from, to); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
