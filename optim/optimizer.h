#pragma once

#include <memory>

#include "config/settings.h"
#include "graph/instruction.h"
#include "graph/step_io.h"
#include "kernels/elementwise_update.h"

// The step's gradient norm is in the StepIo before any of these instructions runs.
namespace lockstep {

// Flat views of equal length, of all that is kept about some weights.
struct Trainable {
  Trainable Rows(int64_t first, int64_t count) const {
    return {weights.Rows(first, count), gradients.Rows(first, count), masters.Rows(first, count),
            exp_avg.Rows(first, count), exp_avg_sq.Rows(first, count)};
  }

  // The weights, if an update should write them as it goes.
  Tensor narrow_weights() const { return weights.dtype == DType::kBf16 ? weights : Tensor{}; }

  Tensor weights;
  Tensor gradients;
  Tensor masters;  // in fp32 training, the weights themselves
  Tensor exp_avg;
  Tensor exp_avg_sq;
};

// With fp32 moments, `place` does not matter, and `state` may span many tensors.
Instruction AdamWStep(const OptimizerSettings& optimizer, const StepIo& io, const Trainable& state,
                      bool decays, const kernels::LogicalPlace& place = {});

// An optimizer that needs each matrix whole. It knows no ranks: the first and last step run on each
// rect where it is, and the compiler brings the rects together for the second.
class MatrixOptimizer {
 public:
  virtual ~MatrixOptimizer() = default;

  // Leaves a direction in place of the rect's gradient.
  virtual Instruction Direct(const Trainable& rect, const kernels::LogicalPlace& place) const = 0;
  // Changes a whole matrix of directions, which is f32, in place.
  virtual void Shape(const Tensor& matrix, Buffers& buffers, Routine& routine) const = 0;
  // `rows` and `cols` are the whole matrix's.
  virtual Instruction Apply(const Trainable& rect, int64_t rows, int64_t cols) const = 0;
};

// Its products are in `dtype`.
std::unique_ptr<MatrixOptimizer> NewMuon(const OptimizerSettings& settings, const StepIo& io,
                                         DType dtype);

// Null if AdamW takes the matrices too.
inline std::unique_ptr<MatrixOptimizer> NewMatrixOptimizer(const OptimizerSettings& settings,
                                                           const StepIo& io, DType dtype) {
  return settings.name == OptimizerName::kMuon ? NewMuon(settings, io, dtype) : nullptr;
}

}  // namespace lockstep
