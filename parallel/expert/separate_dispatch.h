#pragma once

#include <memory>

#include "graph/ops/moe_op.h"

namespace lockstep {

// Expert parallelism with the bits of a rank that has all experts. The `members` of the expert
// group must count as one node, and split no expert.
std::shared_ptr<const TokenDispatcher> NewSeparateDispatcher(const RoutingOptions& routing,
                                                             const Membership& members);

}  // namespace lockstep
