#pragma once

#include <memory>

#include "graph/op.h"

namespace lockstep {

// The mean of KL(teacher ‖ student) at the temperature, without its weight.
inline constexpr const char* kDistillLossMetric = "distill_loss";

struct DistillationOptions {
  float weight = 0;
  float temperature = 1;
  float teacher_logit_cap = 0;
};

// Takes the place of `loss`, a model's next-token loss, which it remains in evaluation. Its third
// input is the teacher's last hidden state, and its second parameter the teacher's head.
std::shared_ptr<const Op> NewDistillationOp(std::shared_ptr<const Op> loss,
                                            const DistillationOptions& options);

}  // namespace lockstep
