#pragma once

#include <memory>

#include "graph/op.h"

namespace lockstep {

// The op that takes a value from one placement among the tensor ranks to that of `to`. The tokens
// are cut into `pieces` runs, and a rank's tokens are its share of each run. So each piece of a
// collective is contiguous on both sides.
std::shared_ptr<const Op> NewRedistributeOp(Placement from, const ValueType& to, int64_t pieces);

}  // namespace lockstep
