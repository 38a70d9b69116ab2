#pragma once

#include <string>

#include "graph/builder.h"
#include "graph/ops/routing.h"

namespace lockstep {

// What files call an expert's three matrices.
struct ExpertNames {
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// A mixture of experts: sends each token to its top experts, which are gated MLPs of width `ffn`,
// and sums their weighted outputs. `out` is the builder of the down projections.
Value Moe(const Builder& b, const Builder& out, Value x, int64_t ffn, const RoutingOptions& routing,
          const ExpertNames& names);

}  // namespace lockstep
