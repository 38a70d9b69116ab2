#include <algorithm>
#include <cmath>

#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "kernels/momentum.h"
#include "kernels/reduce.h"
#include "optim/optimizer.h"

namespace lockstep::optimizers::muon {
namespace {

// Jordan et al.'s Newton-Schulz iteration, which takes all singular values near 1.
constexpr int kIterations = 5;
constexpr float kA = 3.4445F;
constexpr float kB = -4.7750F;
constexpr float kC = 2.0315F;

// As torch.optim.Muon with adjust_lr_fn="match_rms_adamw", so that one learning rate serves AdamW
// too.
class Muon : public Optimizer, WholeMatrixSteps {
 public:
  Muon(const OptimizerSettings& settings, DType dtype)
      : Optimizer({{"exp_avg", MomentType(settings)}}), settings_(settings), dtype_(dtype) {}

  bool Takes(const LogicalTensor& tensor) const override {
    return tensor.use == LogicalTensor::kHidden || tensor.use == LogicalTensor::kExpert;
  }
  const WholeMatrixSteps* whole_matrix() const override { return this; }

  Instruction Step(const Trainable& state, const UpdateInputs& in) const override {
    return Instruction::Of(kernels::Nesterov{
        in.io.step(), in.io.metric(kGradientSquaresMetric), state.gradients, state.slots[0],
        static_cast<float>(1 - settings_.momentum), static_cast<float>(settings_.clip), in.place});
  }

  // x ← a·x + (b·g + c·g²)·x with g = x·xᵀ; for a tall matrix, the same from the right.
  void Transform(const Tensor& matrix, Buffers& buffers, Routine& routine) const override {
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

  Instruction Apply(const Trainable& shard, const UpdateInputs& in, int64_t rows,
                    int64_t cols) const override {
    const float scale = 0.2F * std::sqrt(static_cast<float>(std::max(rows, cols)));
    return Instruction::Of(kernels::Descend{in.io.lr(), shard.gradients, shard.masters,
                                            shard.narrow_weights(), scale, in.weight_decay});
  }

 private:
  OptimizerSettings settings_;
  DType dtype_;
};

}  // namespace

std::unique_ptr<Optimizer> New(const OptimizerSettings& settings, DType dtype) {
  return std::make_unique<Muon>(settings, dtype);
}

}  // namespace lockstep::optimizers::muon
