#pragma once

#include <memory>

#include "config/enums.h"
#include "dist/mesh.h"
#include "graph/ops/relay.h"

namespace lockstep {

// The Relay among context ranks that hold the spans of that mode.
std::shared_ptr<const Relay> NewSpanRelay(ContextMode mode, const Membership& ranks);

}  // namespace lockstep
