#include <algorithm>

#include "optim/matrix_optimizer.h"

namespace lockstep::optimizers::galore {
namespace {

constexpr int64_t kUsualRefresh = 200;
constexpr double kUsualScale = 0.25;

// Zhao et al.'s GaLore, as galore-torch has it: Adam on the gradient's projection onto its leading
// singular vectors. The moments have a row for each place on the matrix's longer side.
class GaLore : public MatrixOptimizer {
 public:
  using MatrixOptimizer::MatrixOptimizer;

  enum : uint8_t { kUpdates, kExpAvg, kExpAvgSq, kProjection };
  std::vector<MatrixSlot> SlotsOfAMatrix(int64_t rows, int64_t cols) const override {
    const auto [shorter, longer] = std::minmax(rows, cols);
    const int64_t rank = std::min(settings().rank, shorter);
    return {{"updates"},
            {"exp_avg", longer, rank},
            {"exp_avg_sq", longer, rank},
            {"projection", rank, shorter}};
  }
  bool factorizes() const override { return true; }

  void Transform(const MatrixStack& stack, Buffers& buffers, Routine& routine) const override {
    MatrixEmitter e(buffers, routine);
    const std::vector<Tensor>& slots = stack.slots;
    const Tensor& gradients = stack.directions;
    const Tensor& projections = slots[kProjection];
    const int64_t count = stack.count();
    const bool wide = stack.rows() < stack.cols();

    e.Emit(kernels::CountUpdate{slots[kUpdates]});
    const Tensor work = NewWork(projections.cols, e);
    const kernels::Cadence cadence = {settings().refresh_every.value_or(kUsualRefresh)};
    for (int64_t i = 0; i < count; ++i) {
      e.Emit(kernels::RefreshProjection{{slots[kUpdates].Part(i, count), work, cadence},
                                        gradients.Part(i, count),
                                        projections.Part(i, count)});
    }
    const Tensor low = e.Product(TransposeOf(gradients, wide), TransposeOf(projections), count);
    e.Emit(
        kernels::AdamDirection{slots[kUpdates], low, slots[kExpAvg], slots[kExpAvgSq], low, Rates(),
                               static_cast<float>(settings().update_scale.value_or(kUsualScale))});
    if (wide) {
      e.Product(TransposeOf(projections), TransposeOf(low), count, stack.directions);
    } else {
      e.Product(low, projections, count, stack.directions);
    }
  }
};

}  // namespace

std::unique_ptr<Optimizer> New(const OptimizerSettings& settings, DType /*dtype*/) {
  return std::make_unique<GaLore>(settings);
}

}  // namespace lockstep::optimizers::galore
