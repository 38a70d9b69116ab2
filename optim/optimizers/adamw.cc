#include "kernels/adamw.h"

#include "kernels/fp8_moments.h"
#include "optim/optimizer.h"

namespace lockstep::optimizers::adamw {
namespace {

// As torch.optim.AdamW.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const OptimizerSettings& settings)
      : Optimizer(MomentSlots(settings, {"exp_avg", "exp_avg_sq"})), settings_(settings) {}

  // Moments in bf16 are rounded at random, by their place, and those in FP8 lie in groups.
  bool spans_tensors() const override { return settings_.moments == Moments::kFp32; }

  Instruction Step(const Trainable& state, const UpdateInputs& in) const override {
    const bool fp8 = settings_.moments == Moments::kFp8;
    const kernels::AdamW kernel = {.lr = in.io.lr(),
                                   .step = in.io.step(),
                                   .norm_squared = in.io.metric(kGradientSquaresMetric),
                                   .gradients = state.gradients,
                                   .masters = state.masters,
                                   .exp_avg = state.slots[0],
                                   .exp_avg_sq = state.slots[fp8 ? 2 : 1],
                                   .weights = state.narrow_weights(),
                                   .rate1 = static_cast<float>(1 - settings_.betas[0]),
                                   .rate2 = static_cast<float>(1 - settings_.betas[1]),
                                   .eps = static_cast<float>(settings_.eps) * in.options.eps_scale,
                                   .weight_decay = in.options.weight_decay,
                                   .clip = static_cast<float>(settings_.clip),
                                   .lr_scale = in.options.lr_scale,
                                   .steps_before = static_cast<float>(in.options.frozen_until)};
    if (fp8) return Instruction::Of(kernels::Fp8AdamW{kernel, state.slots[1], state.slots[3]});
    return spans_tensors() ? Instruction::Of(kernel)
                           : Instruction::Of(kernels::NarrowAdamW{kernel, in.place});
  }

 private:
  OptimizerSettings settings_;
};

}  // namespace

std::unique_ptr<Optimizer> New(const OptimizerSettings& settings, DType /*dtype*/) {
  return std::make_unique<AdamW>(settings);
}

}  // namespace lockstep::optimizers::adamw
