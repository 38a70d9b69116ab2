#include "optim/matrix_emitter.h"

#include <algorithm>

#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/matrix_blocks.h"
#include "kernels/momentum.h"

namespace lockstep {

Blocking::Blocking(int64_t matrix_rows, int64_t matrix_cols, int64_t limit)
    : matrix_rows(matrix_rows),
      rows(CeilDiv(matrix_rows, CeilDiv(matrix_rows, limit))),
      cols(CeilDiv(matrix_cols, CeilDiv(matrix_cols, limit))),
      count(CeilDiv(matrix_rows, rows) * CeilDiv(matrix_cols, cols)) {}

Tensor MatrixEmitter::Product(const GemmOperand& a, const GemmOperand& b, int64_t count,
                              Tensor to) {
  if (!to) {
    to = New(a.transposed ? count * a.tensor.cols : a.tensor.rows,
             b.transposed ? b.tensor.rows / count : b.tensor.cols);
  }
  Emit(kernels::Matmul{.a = a.tensor,
                       .b = b.tensor,
                       .c = to,
                       .transpose_a = a.transposed,
                       .transpose_b = b.transposed,
                       .batch = count});
  return to;
}

void MatrixEmitter::AddToFactors(const Tensor& x, const Tensor& left, const Tensor& right,
                                 float decay) {
  for (const bool of_columns : {false, true}) {
    const Tensor& factors = of_columns ? right : left;
    Emit(kernels::Scale{factors, factors, decay});
    Emit(kernels::Matmul{.a = x,
                         .b = x,
                         .c = factors,
                         .transpose_a = of_columns,
                         .transpose_b = !of_columns,
                         .accumulate = true,
                         .batch = factors.rows / factors.cols});
  }
}

Tensor MatrixEmitter::Squares(const Tensor& x, int64_t count) {
  constexpr int64_t kElementsOfAPart = 1 << 16;
  constexpr int64_t kMostParts = 256;
  const Tensor flat = x.Reshaped(count, x.size() / count);
  const Tensor parts = New(count, std::min(CeilDiv(flat.cols, kElementsOfAPart), kMostParts));
  Emit(kernels::SquaresOfParts{flat, parts});
  return parts;
}

void MatrixEmitter::ScaleEach(const Tensor& x, const Tensor& factors) {
  const Tensor flat = x.Reshaped(factors.rows, x.size() / factors.rows);
  Emit(kernels::ScaleRows{flat, factors, flat});
}

Tensor MatrixEmitter::CutIntoBlocks(const Tensor& matrices, const Blocking& blocking) {
  if (blocking.count == 1) return matrices;
  const int64_t count = matrices.rows / blocking.matrix_rows * blocking.count;
  const Tensor blocks = New(count * blocking.rows, blocking.cols);
  Emit(kernels::CopyBlocks{matrices, blocks, blocking.matrix_rows, blocking.rows});
  return blocks;
}

void MatrixEmitter::JoinBlocks(const Tensor& blocks, const Blocking& blocking,
                               const Tensor& matrices) {
  if (blocks == matrices) return;
  Emit(kernels::CopyBlocks{blocks, matrices, blocking.matrix_rows, blocking.rows, /*join=*/true});
}

}  // namespace lockstep
