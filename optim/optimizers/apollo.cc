#include <algorithm>

#include "kernels/split_norm.h"
#include "optim/matrix_optimizer.h"

namespace lockstep::optimizers::apollo {
namespace {

constexpr int64_t kUsualRefresh = 200;
constexpr float kMostGrowth = 1.01F;  // of an update's norm, from one step to the next
constexpr float kChannelEps = 1e-8F;

// Zhu et al.'s APOLLO, as apollo-torch has it: each channel of the gradient, on the matrix's longer
// side, is scaled as Adam scales that channel's random projection.
class Apollo : public MatrixOptimizer {
 public:
  using MatrixOptimizer::MatrixOptimizer;

  enum : uint8_t { kUpdates, kExpAvg, kExpAvgSq, kLastNorm };
  std::vector<MatrixSlot> SlotsOfAMatrix(int64_t rows, int64_t cols) const override {
    const auto [shorter, longer] = std::minmax(rows, cols);
    const int64_t rank = std::min(settings().rank, shorter);
    return {{"updates"}, {"exp_avg", longer, rank}, {"exp_avg_sq", longer, rank}, {"last_norm"}};
  }

  void Transform(const MatrixStack& stack, Buffers& buffers, Routine& routine) const override {
    MatrixEmitter e(buffers, routine);
    const std::vector<Tensor>& slots = stack.slots;
    const Tensor& gradients = stack.directions;
    const int64_t count = stack.count();
    const bool wide = stack.rows() < stack.cols();

    e.Emit(kernels::CountUpdate{slots[kUpdates]});
    const Tensor projections = Projections(stack, e);
    const Tensor low = e.Product(TransposeOf(gradients, wide), TransposeOf(projections), count);
    const Tensor before = SquaresOfRows(low, e);
    e.Emit(kernels::AdamDirection{{}, low, slots[kExpAvg], slots[kExpAvgSq], low, Rates()});
    const Tensor after = SquaresOfRows(low, e);
    const Tensor channels = e.New(low.rows, 1);
    e.Emit(kernels::NormRatio{after, before, channels, kChannelEps});
    if (wide) {
      e.Emit(kernels::ScaleColumns{channels.Reshaped(count, stack.cols()), gradients});
    } else {
      e.ScaleEach(gradients, channels);
    }

    const Tensor squares = e.Squares(gradients, count);
    const Tensor factors = e.New(count, 1);
    e.Emit(kernels::LimitNormGrowth{slots[kUpdates], squares, slots[kLastNorm], factors, Rates(),
                                    kMostGrowth,
                                    static_cast<float>(settings().update_scale.value_or(1))});
    e.ScaleEach(gradients, factors);
  }

 private:
  Tensor Projections(const MatrixStack& stack, MatrixEmitter& e) const {
    const int64_t count = stack.count();
    const Tensor all =
        e.New(count * stack.slots[kExpAvg].cols, std::min(stack.rows(), stack.cols()));
    for (int64_t i = 0; i < count; ++i) {
      e.Emit(kernels::DrawProjection{stack.slots[kUpdates].Part(i, count), all.Part(i, count),
                                     stack.labels[i].key,
                                     settings().refresh_every.value_or(kUsualRefresh)});
    }
    return all;
  }

  static Tensor SquaresOfRows(const Tensor& x, MatrixEmitter& e) {
    const Tensor squares = e.New(x.rows, 1);
    e.Emit(kernels::RowDot{.a = x, .b = x, .dots = squares});
    return squares;
  }
};

}  // namespace

std::unique_ptr<Optimizer> New(const OptimizerSettings& settings, DType /*dtype*/) {
  return std::make_unique<Apollo>(settings);
}

}  // namespace lockstep::optimizers::apollo
