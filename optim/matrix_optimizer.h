#pragma once

#include "kernels/matrix_update.h"
#include "kernels/refresh.h"
#include "optim/matrix_emitter.h"
#include "optim/optimizer.h"

namespace lockstep {

// An optimizer for the blocks' linear layers and experts that keeps all its state by whole matrix.
// Transform gets clipped gradients, and leaves what the learning rate multiplies.
// NOLINTNEXTLINE(misc-multiple-inheritance): the second is an interface with defaults
class MatrixOptimizer : public Optimizer, public WholeMatrixSteps {
 public:
  explicit MatrixOptimizer(OptimizerSettings settings)
      : Optimizer({}), settings_(std::move(settings)) {}

  Status Check(const Settings& settings) const override;
  bool Takes(const LogicalTensor& tensor) const override {
    return tensor.use == LogicalTensor::kHidden || tensor.use == LogicalTensor::kExpert;
  }
  bool spans_tensors() const override { return true; }
  const WholeMatrixSteps* whole_matrix() const override { return this; }

  Instruction Step(const Trainable& state, const UpdateInputs& in) const override;
  Instruction Apply(const Trainable& shard, const UpdateInputs& in, int64_t rows,
                    int64_t cols) const override;

 protected:
  const OptimizerSettings& settings() const { return settings_; }
  kernels::AdamRates Rates() const;

  // The slots of Shampoo and SOAP: a count, Adam's moments and two factors for each block, and what
  // a refresh makes of each factor, under the name `refreshed`.
  std::vector<MatrixSlot> SlotsOfBlocks(int64_t rows, int64_t cols,
                                        const std::string& refreshed) const;
  // For each matrix of a stack with those slots, what refreshes from its left or its right factors.
  // `blocks` are the stack's gradients.
  std::vector<kernels::RefreshFromFactors> RefreshesOfBlocks(const MatrixStack& stack,
                                                             const Tensor& blocks,
                                                             const Tensor& factors, bool right,
                                                             int64_t usual_refresh,
                                                             MatrixEmitter& e) const;

  // Room for the factorisations of matrices with that side.
  static Tensor NewWork(int64_t side, MatrixEmitter& e) {
    return e.NewLike(kernels::Refresh::WorkFor(side));
  }

 private:
  OptimizerSettings settings_;
};

}  // namespace lockstep
