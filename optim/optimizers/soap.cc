#include "optim/matrix_optimizer.h"

namespace lockstep::optimizers::soap {
namespace {

constexpr int64_t kUsualRefresh = 20;

// Vyas et al.'s SOAP in blocks: Adam in the eigenbases of Shampoo's factors. The bases come from
// earlier gradients. They are zeros at the first update, which therefore only decays the weights.
class Soap : public MatrixOptimizer {
 public:
  using MatrixOptimizer::MatrixOptimizer;

  enum : uint8_t { kUpdates, kExpAvg, kExpAvgSq, kLeft, kRight, kLeftBasis, kRightBasis };
  std::vector<MatrixSlot> SlotsOfAMatrix(int64_t rows, int64_t cols) const override {
    return SlotsOfBlocks(rows, cols, "basis");
  }
  bool factorizes() const override { return true; }

  void Transform(const MatrixStack& stack, Buffers& buffers, Routine& routine) const override {
    MatrixEmitter e(buffers, routine);
    const std::vector<Tensor>& slots = stack.slots;
    const Blocking blocking(stack.rows(), stack.cols(), settings().block_size);
    const int64_t count = stack.count() * blocking.count;
    const Tensor blocks = e.CutIntoBlocks(stack.directions, blocking);
    const Tensor& left = slots[kLeftBasis];
    const Tensor& right = slots[kRightBasis];
    kernels::AdamRates rates = Rates();
    rates.unseen = 1;

    e.Emit(kernels::CountUpdate{slots[kUpdates]});
    e.AddToFactors(blocks, slots[kLeft], slots[kRight], 1 - rates.rate2);
    const Tensor steps = e.Product(e.Product(left, blocks, count), TransposeOf(right), count);
    e.Emit(kernels::AdamDirection{slots[kUpdates], steps, slots[kExpAvg], slots[kExpAvgSq], steps,
                                  rates});
    e.Product(e.Product(TransposeOf(left), steps, count), right, count, steps);
    for (const bool of_columns : {false, true})
      RefreshBases(stack, blocks, blocking, of_columns, e);
    e.JoinBlocks(steps, blocking, stack.directions);
  }

 private:
  void RefreshBases(const MatrixStack& stack, const Tensor& blocks, const Blocking& blocking,
                    bool right, MatrixEmitter& e) const {
    const Tensor& factors = stack.slots[right ? kRight : kLeft];
    const auto refreshes = RefreshesOfBlocks(stack, blocks, factors, right, kUsualRefresh, e);
    const Tensor spare = e.New(blocking.rows, blocking.cols);
    for (int64_t i = 0; i < stack.count(); ++i) {
      const auto own = [&](int slot) { return stack.slots[slot].Part(i, stack.count()); };
      e.Emit(kernels::RefreshBases{refreshes[i], own(right ? kRightBasis : kLeftBasis),
                                   own(kExpAvg), own(kExpAvgSq), spare});
    }
  }
};

}  // namespace

std::unique_ptr<Optimizer> New(const OptimizerSettings& settings, DType /*dtype*/) {
  return std::make_unique<Soap>(settings);
}

}  // namespace lockstep::optimizers::soap
