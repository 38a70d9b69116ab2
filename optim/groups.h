#pragma once

#include <vector>

#include "config/settings.h"
#include "core/status.h"
#include "graph/logical_tensor.h"

// The parameter groups of optimizer.groups.
namespace lockstep {

// Whether the group's glob matches the name that files give the tensor, or its stack. A fixed
// tensor is in no group.
bool Matches(const ParameterGroup& group, const LogicalTensor& tensor);

// The first group that matches the tensor, or else one that changes nothing.
const ParameterGroup& GroupOf(const LogicalTensor& tensor,
                              const std::vector<ParameterGroup>& groups);

// Refuses a group that matches no tensor, and groups that leave none to train.
Status CheckGroups(const std::vector<ParameterGroup>& groups,
                   const std::vector<LogicalTensor>& tensors);

}  // namespace lockstep
