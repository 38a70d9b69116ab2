#pragma once

#include <memory>

#include "graph/op.h"

namespace lockstep {

// Runs an op that has a blockwise form while its keys and values go round the context ranks.
std::shared_ptr<const Op> OnARing(std::shared_ptr<const Op> op);

}  // namespace lockstep
