#include "optim/matrix_optimizer.h"

#include "kernels/momentum.h"

namespace lockstep {

Status MatrixOptimizer::Check(const Settings& settings) const {
  const std::string name = "optimizer.name=" + settings_.name;
  if (settings_.moments != Moments::kFp32)
    return BadInput(name, " keeps its state in fp32, so optimizer.moments must be fp32");
  if (settings.model.mup_base_hidden > 0)
    return BadInput(name, " has no rule for model.mup_base_hidden; use adamw or muon");
  return OkStatus();
}

Instruction MatrixOptimizer::Step(const Trainable& state, const UpdateInputs& in) const {
  return Instruction::Of(kernels::ClipGradient{
      in.io.metric(kGradientSquaresMetric), state.gradients, static_cast<float>(settings_.clip)});
}

Instruction MatrixOptimizer::Apply(const Trainable& shard, const UpdateInputs& in, int64_t /*rows*/,
                                   int64_t /*cols*/) const {
  return Instruction::Of(kernels::Descend{in.io.lr(), shard.gradients, shard.masters,
                                          shard.narrow_weights(), in.options.lr_scale,
                                          in.options.weight_decay * in.options.lr_scale});
}

std::vector<MatrixSlot> MatrixOptimizer::SlotsOfBlocks(int64_t rows, int64_t cols,
                                                       const std::string& refreshed) const {
  const Blocking b(rows, cols, settings_.block_size);
  return {{"updates"},
          {"exp_avg", b.count * b.rows, b.cols},
          {"exp_avg_sq", b.count * b.rows, b.cols},
          {"left_factor", b.count * b.rows, b.rows},
          {"right_factor", b.count * b.cols, b.cols},
          {"left_" + refreshed, b.count * b.rows, b.rows},
          {"right_" + refreshed, b.count * b.cols, b.cols}};
}

std::vector<kernels::RefreshFromFactors> MatrixOptimizer::RefreshesOfBlocks(
    const MatrixStack& stack, const Tensor& blocks, const Tensor& factors, bool right,
    int64_t usual_refresh, MatrixEmitter& e) const {
  const Tensor work = NewWork(factors.cols, e);
  std::vector<kernels::RefreshFromFactors> refreshes;
  refreshes.reserve(stack.count());
  for (int64_t i = 0; i < stack.count(); ++i) {
    const auto own = [&](const Tensor& all) { return all.Part(i, stack.count()); };
    kernels::RefreshFromFactors refresh = {
        {own(stack.slots[0]), work}, own(blocks), own(factors), right};
    refresh.cadence = {settings_.refresh_every.value_or(usual_refresh),
                       stack.labels[i].number * refresh.blocks()};
    refreshes.push_back(refresh);
  }
  return refreshes;
}

kernels::AdamRates MatrixOptimizer::Rates() const {
  return {static_cast<float>(1 - settings_.betas[0]), static_cast<float>(1 - settings_.betas[1]),
          static_cast<float>(settings_.eps)};
}

}  // namespace lockstep
