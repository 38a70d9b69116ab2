#pragma once

#include "compiler/job.h"
#include "optim/policy.h"

namespace lockstep {

inline std::vector<Policy> PoliciesOf(const Job& job) {
  return ResolvePolicies(job.settings, job.dtype(), job.hardware.target, job.model.graph->tensors);
}

// The forward pass of one micro-batch, as a rank with these groups runs it: the model's Graph after
// the passes of tensor, context and expert parallelism. If `probed`, it measures its activations in
// place of the loss.
Graph Place(const Job& job, const std::vector<Policy>& policies, const Groups& groups,
            bool probed = false);

}  // namespace lockstep
