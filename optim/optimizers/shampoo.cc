#include "optim/matrix_optimizer.h"

namespace lockstep::optimizers::shampoo {
namespace {

constexpr int64_t kUsualRefresh = 50;
constexpr float kLeastNorm = 1e-30F;

// Gupta et al.'s Shampoo in blocks. A block moves along L^(-1/4) · momentum · R^(-1/4), where L and
// R are running sums of G·Gᵀ and Gᵀ·G, and as far as Adam would move it, which is called grafting.
class Shampoo : public MatrixOptimizer {
 public:
  using MatrixOptimizer::MatrixOptimizer;

  enum : uint8_t { kUpdates, kExpAvg, kExpAvgSq, kLeft, kRight, kLeftRoot, kRightRoot };
  std::vector<MatrixSlot> SlotsOfAMatrix(int64_t rows, int64_t cols) const override {
    return SlotsOfBlocks(rows, cols, "root");
  }
  bool factorizes() const override { return true; }

  void Transform(const MatrixStack& stack, Buffers& buffers, Routine& routine) const override {
    MatrixEmitter e(buffers, routine);
    const std::vector<Tensor>& slots = stack.slots;
    const Blocking blocking(stack.rows(), stack.cols(), settings().block_size);
    const int64_t count = stack.count() * blocking.count;
    const Tensor blocks = e.CutIntoBlocks(stack.directions, blocking);

    e.Emit(kernels::CountUpdate{slots[kUpdates]});
    e.AddToFactors(blocks, slots[kLeft], slots[kRight], 1 - Rates().rate2);
    for (const bool right : {false, true}) {
      const Tensor& factors = slots[right ? kRight : kLeft];
      const Tensor& roots = slots[right ? kRightRoot : kLeftRoot];
      for (int64_t i = 0;
           const auto& from : RefreshesOfBlocks(stack, blocks, factors, right, kUsualRefresh, e))
        e.Emit(kernels::RefreshRoots{from, roots.Part(i++, stack.count())});
    }

    e.Emit(kernels::AdamDirection{slots[kUpdates], blocks, slots[kExpAvg], slots[kExpAvgSq], blocks,
                                  Rates()});
    const Tensor adams = e.Squares(blocks, count);
    e.Product(e.Product(slots[kLeftRoot], slots[kExpAvg], count), slots[kRightRoot], count, blocks);
    const Tensor own = e.Squares(blocks, count);
    const Tensor grafts = e.New(count, 1);
    e.Emit(kernels::NormRatio{adams, own, grafts, kLeastNorm});
    e.ScaleEach(blocks, grafts);
    e.JoinBlocks(blocks, blocking, stack.directions);
  }
};

}  // namespace

std::unique_ptr<Optimizer> New(const OptimizerSettings& settings, DType /*dtype*/) {
  return std::make_unique<Shampoo>(settings);
}

}  // namespace lockstep::optimizers::shampoo
