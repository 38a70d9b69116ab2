#include <algorithm>
#include <cmath>

#include "kernels/fp8_moments.h"
#include "kernels/gram.h"
#include "kernels/momentum.h"
#include "optim/matrix_emitter.h"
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
// NOLINTNEXTLINE(misc-multiple-inheritance): the second is an interface with defaults
class Muon : public Optimizer, WholeMatrixSteps {
 public:
  Muon(const OptimizerSettings& settings, DType dtype)
      : Optimizer(MomentSlots(settings, {"exp_avg"})), settings_(settings), dtype_(dtype) {}

  bool Takes(const LogicalTensor& tensor) const override {
    return tensor.use == LogicalTensor::kHidden || tensor.use == LogicalTensor::kExpert;
  }
  bool spans_tensors() const override { return settings_.moments == Moments::kFp32; }
  // A step's spectral norm grows as the root of the width, where an elementwise one's grows as the
  // width.
  float MupLrScale(const LogicalTensor& tensor) const override {
    return std::sqrt(tensor.mup.step);
  }
  const WholeMatrixSteps* whole_matrix() const override { return this; }

  Instruction Step(const Trainable& state, const UpdateInputs& in) const override {
    const Tensor norm_squared = in.io.metric(kGradientSquaresMetric);
    const auto rate = static_cast<float>(1 - settings_.momentum);
    const auto clip = static_cast<float>(settings_.clip);
    if (settings_.moments == Moments::kFp8) {
      return Instruction::Of(kernels::Fp8Nesterov{norm_squared, state.gradients, state.slots[0],
                                                  state.slots[1], rate, clip});
    }
    return Instruction::Of(kernels::Nesterov{in.io.step(), norm_squared, state.gradients,
                                             state.slots[0], rate, clip, in.place});
  }

  // x ← (a + b·g + c·g²)·x with g = x·xᵀ; for tall matrices, the same from the right. With the
  // square completed, that factor is c·h² + a − c·d² with h = g + d, and takes only two GEMMs.
  void Transform(const MatrixStack& matrices, Buffers& buffers, Routine& routine) const override {
    constexpr float kD = kB / (2 * kC);
    const Tensor& stack = matrices.directions;
    const int64_t count = matrices.count();
    const auto emit = [&](const auto& kernel) { routine.push_back(Instruction::Of(kernel)); };
    const bool tall = stack.rows / count > stack.cols;
    const int64_t side = std::min(stack.rows / count, stack.cols);
    const Tensor flat = stack.Reshaped(count, stack.size() / count);
    const Tensor parts = MatrixEmitter(buffers, routine).Squares(stack, count);
    Tensor x = buffers.New(dtype_, stack.rows, stack.cols);
    emit(kernels::Normalize{flat, parts, x.Reshaped(count, flat.cols)});
    for (int i = 1; i <= kIterations; ++i) {
      const Tensor h = buffers.New(dtype_, count * side, side);
      const Tensor factor = buffers.New(dtype_, count * side, side);
      const Tensor next = i == kIterations ? stack : buffers.New(dtype_, x.rows, x.cols);
      emit(kernels::Gram::Of(x, h, 1, kD));
      emit(kernels::Gram::Of(h, factor, kC, kA - kC * kD * kD));
      emit(kernels::Matmul{
          .a = tall ? x : factor, .b = tall ? factor : x, .c = next, .batch = count});
      x = next;
    }
  }

  Instruction Apply(const Trainable& shard, const UpdateInputs& in, int64_t rows,
                    int64_t cols) const override {
    const float scale = 0.2F * std::sqrt(static_cast<float>(std::max(rows, cols)));
    return Instruction::Of(kernels::Descend{in.io.lr(), shard.gradients, shard.masters,
                                            shard.narrow_weights(), scale * in.options.lr_scale,
                                            in.options.weight_decay * in.options.lr_scale});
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
