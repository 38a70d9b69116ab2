#include "optim/policy.h"

namespace lockstep {

const std::vector<Slot>& Policy::slots() const {
  static const std::vector<Slot> none;
  return trained() ? optimizer->slots() : none;
}

std::vector<Policy> ResolvePolicies(const Settings& settings, DType dtype,
                                    const std::vector<LogicalTensor>& tensors) {
  const OptimizerSettings& o = settings.optimizer;
  const std::shared_ptr<const Optimizer> chosen = Optimizers().at(o.name)(o, dtype);
  const std::shared_ptr<const Optimizer> adamw = Optimizers().at("adamw")(o, dtype);
  const bool fp8 = settings.run.precision == Precision::kFp8;
  std::vector<Policy> policies;
  for (const LogicalTensor& tensor : tensors) {
    Policy& policy = policies.emplace_back();
    // Small differences in a routing bias choose the experts, so it stays in f32.
    if (tensor.use == LogicalTensor::kRoutingBias) continue;
    policy.optimizer = chosen->Takes(tensor) ? chosen : adamw;
    if (tensor.form != LogicalTensor::kVector)
      policy.weight_decay = static_cast<float>(o.weight_decay);
    const bool expert = tensor.use == LogicalTensor::kExpert;
    policy.format = fp8 && (expert || tensor.use == LogicalTensor::kHidden) ? DType::kE4M3 : dtype;
    policy.in_blocks =
        IsFp8(policy.format) && (expert || settings.run.fp8_scaling == Fp8Scaling::kBlock);
  }
  return policies;
}

}  // namespace lockstep
