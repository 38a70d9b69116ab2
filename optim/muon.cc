#include <algorithm>
#include <cmath>

#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/momentum.h"
#include "kernels/reduce.h"
#include "optim/optimizer.h"

namespace lockstep {
namespace {

// Jordan et al.'s iteration, which takes all singular values near 1.
constexpr int kIterations = 5;
constexpr float kA = 3.4445F;
constexpr float kB = -4.7750F;
constexpr float kC = 2.0315F;

// As torch.optim.Muon with adjust_lr_fn="match_rms_adamw", so that one rate serves AdamW too.
class Muon : public MatrixOptimizer {
 public:
  Muon(const OptimizerSettings& settings, const StepIo& io, DType dtype)
      : settings_(settings), io_(io), dtype_(dtype) {}

  Instruction Direct(const Trainable& rect, const kernels::LogicalPlace& place) const override {
    return Instruction::Of(kernels::Nesterov{
        io_.step(), io_.gradient_squares(), rect.gradients, rect.exp_avg,
        static_cast<float>(1 - settings_.momentum), static_cast<float>(settings_.clip), place});
  }

  // x ← a·x + (b·g + c·g²)·x with g = x·xᵀ; for a tall matrix, the same from the right.
  void Shape(const Tensor& matrix, Buffers& buffers, Routine& routine) const override {
    const auto emit = [&](const auto& kernel) { routine.push_back(Instruction::Of(kernel)); };
    const bool tall = matrix.rows > matrix.cols;
    const int64_t side = std::min(matrix.rows, matrix.cols);
    const Tensor squares = buffers.New(DType::kF64, 1, 1);
    const Tensor x = buffers.New(dtype_, matrix.rows, matrix.cols);
    const Tensor moved = buffers.New(dtype_, matrix.rows, matrix.cols);
    const Tensor gram = buffers.New(dtype_, side, side);
    const Tensor factor = buffers.New(dtype_, side, side);
    emit(kernels::Zero{squares});
    emit(kernels::Sum{.x = matrix.Flat(), .total = squares, .squares = true});
    emit(kernels::Combine{.a = matrix, .squares = squares, .y = x});
    for (int i = 1; i <= kIterations; ++i) {
      emit(kernels::Matmul{.a = x, .b = x, .c = gram, .transpose_a = tall, .transpose_b = !tall});
      emit(kernels::Matmul{.a = gram, .b = gram, .c = factor});
      emit(kernels::Combine{.a = gram, .b = factor, .y = factor, .of_a = kB, .of_b = kC});
      emit(kernels::Matmul{.a = tall ? x : factor, .b = tall ? factor : x, .c = moved});
      emit(kernels::Combine{.a = x, .b = moved, .y = i == kIterations ? matrix : x, .of_a = kA});
    }
  }

  Instruction Apply(const Trainable& rect, int64_t rows, int64_t cols) const override {
    const float scale = 0.2F * std::sqrt(static_cast<float>(std::max(rows, cols)));
    return Instruction::Of(kernels::Descend{io_.lr(), rect.gradients, rect.masters,
                                            rect.narrow_weights(), scale,
                                            static_cast<float>(settings_.weight_decay)});
  }

 private:
  const OptimizerSettings& settings_;
  const StepIo& io_;
  DType dtype_;
};

}  // namespace

std::unique_ptr<MatrixOptimizer> NewMuon(const OptimizerSettings& settings, const StepIo& io,
                                         DType dtype) {
  return std::make_unique<Muon>(settings, io, dtype);
}

}  // namespace lockstep
