#include "optim/policy.h"

#include <algorithm>

#include "graph/lora.h"
#include "kernels/fp8_moments.h"
#include "optim/groups.h"

namespace lockstep {
namespace {

StepOptions StepOptionsOf(const LogicalTensor& tensor, const ParameterGroup& group,
                          const OptimizerSettings& settings) {
  const double usual_decay = tensor.StoredShape().size() == 1 ? 0 : settings.weight_decay;
  StepOptions options = {static_cast<float>(group.weight_decay.value_or(usual_decay)),
                         static_cast<float>(group.lr_scale)};
  for (const auto& [last_step, groups] : settings.earlier_groups) {
    if (GroupOf(tensor, groups).frozen) options.frozen_until = last_step;
  }
  return options;
}

// The share of a weight that a step decays stays as it is at the base width.
void ScaleForMup(const LogicalTensor& tensor, Policy& policy) {
  const float lr_scale = policy.optimizer->MupLrScale(tensor);
  policy.step.lr_scale *= lr_scale;
  policy.step.weight_decay /= lr_scale;
  policy.step.eps_scale = tensor.mup.gradient;
}

// The run's optimizer, and AdamW for the tensors that it does not take.
class OptimizerPair {
 public:
  OptimizerPair(const OptimizerSettings& settings, DType dtype)
      : chosen_(Optimizers().at(settings.name)(settings, dtype)),
        adamw_(Optimizers().at("adamw")(settings, dtype)) {}

  const std::shared_ptr<const Optimizer>& For(const LogicalTensor& tensor) const {
    return chosen_->Takes(tensor) ? chosen_ : adamw_;
  }

 private:
  std::shared_ptr<const Optimizer> chosen_;
  std::shared_ptr<const Optimizer> adamw_;
};

OptimizerSettings WithMomentsInFp32(OptimizerSettings settings) {
  settings.moments = Moments::kFp32;
  return settings;
}

}  // namespace

const std::vector<Slot>& Policy::slots() const {
  static const std::vector<Slot> none;
  return trained() ? optimizer->slots() : none;
}

int64_t Policy::saved_slots() const { return std::ranges::count_if(slots(), &Slot::saved); }

bool Policy::factorizes() const {
  return trained() && optimizer->whole_matrix() != nullptr &&
         optimizer->whole_matrix()->factorizes();
}

std::vector<Policy> ResolvePolicies(const Settings& settings, DType dtype, const Target& target,
                                    const std::vector<LogicalTensor>& tensors) {
  const OptimizerSettings& o = settings.optimizer;
  const OptimizerPair asked(o, dtype);
  const OptimizerPair in_fp32(WithMomentsInFp32(o), dtype);
  const bool fp8 = settings.run.precision == Precision::kFp8;
  // Other cards have no GEMM in blocks, and are faster with experts in bf16 than by emulation.
  const bool takes_blocks = !target.cuda() || target.hopper_kernels;
  std::vector<Policy> policies;
  for (const LogicalTensor& tensor : tensors) {
    const ParameterGroup& group = GroupOf(tensor, o.groups);
    Policy& policy = policies.emplace_back(Policy{.frozen = group.frozen || tensor.fixed()});
    // Small differences in a routing bias choose the experts, so it stays in f32.
    if (tensor.use == LogicalTensor::kRoutingBias) continue;
    // A group of moments in FP8 lies within one row.
    const bool ungrouped = o.moments == Moments::kFp8 && tensor.cols % kernels::kMomentGroup != 0;
    if (!policy.frozen) policy.optimizer = (ungrouped ? in_fp32 : asked).For(tensor);
    policy.step = StepOptionsOf(tensor, group, o);
    if (policy.trained()) ScaleForMup(tensor, policy);
    if (tensor.fixed()) {
      policy.format = dtype;
      policy.in_nf4 = IsHeldInNf4(tensor, settings.model.lora);
      continue;
    }
    const bool expert = tensor.use == LogicalTensor::kExpert && takes_blocks;
    policy.format = fp8 && (expert || tensor.use == LogicalTensor::kHidden) ? DType::kE4M3 : dtype;
    policy.in_blocks =
        IsFp8(policy.format) && (expert || settings.run.fp8_scaling == Fp8Scaling::kBlock);
  }
  return policies;
}

}  // namespace lockstep
