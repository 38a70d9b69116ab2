#pragma once

#include "graph/instruction.h"

namespace lockstep {

// A matrix cut into the fewest equal blocks whose sides have at most `limit` elements. Where they
// do not divide it, the last ones are padded with zeros.
struct Blocking {
  Blocking(int64_t matrix_rows, int64_t matrix_cols, int64_t limit);

  int64_t matrix_rows;
  int64_t rows;  // of a block, as are the columns
  int64_t cols;
  int64_t count;
};

// An operand of a product, which converts from a tensor.
struct GemmOperand {
  GemmOperand(const Tensor& matrices, bool is_transposed = false)
      : tensor(matrices), transposed(is_transposed) {}

  Tensor tensor;
  bool transposed;
};
inline GemmOperand TransposeOf(const Tensor& matrices, bool whether = true) {
  return {matrices, whether};
}

// Appends an optimizer's algebra to a routine. Tensors are f32, and hold `count` matrices, one
// below the other.
class MatrixEmitter {
 public:
  MatrixEmitter(Buffers& buffers, Routine& routine) : buffers_(buffers), routine_(routine) {}

  template <class K>
  void Emit(const K& kernel) {
    routine_.push_back(Instruction::Of(kernel));
  }
  Tensor New(int64_t rows, int64_t cols) { return buffers_.New(DType::kF32, rows, cols); }
  Tensor NewLike(const Tensor& like) { return New(like.rows, like.cols); }

  // a · b, in `to` or else in a new tensor.
  Tensor Product(const GemmOperand& a, const GemmOperand& b, int64_t count, Tensor to = {});
  // left = decay · left + x·xᵀ, and right = decay · right + xᵀ·x.
  void AddToFactors(const Tensor& x, const Tensor& left, const Tensor& right, float decay);
  // The sum of each matrix's squares, in parts: a row for each.
  Tensor Squares(const Tensor& x, int64_t count);
  // Multiplies each matrix by its element of `factors`.
  void ScaleEach(const Tensor& x, const Tensor& factors);

  // The matrices' blocks, which are the matrices themselves if each is one block.
  Tensor CutIntoBlocks(const Tensor& matrices, const Blocking& blocking);
  void JoinBlocks(const Tensor& blocks, const Blocking& blocking, const Tensor& matrices);

 private:
  Buffers& buffers_;
  Routine& routine_;
};

}  // namespace lockstep
