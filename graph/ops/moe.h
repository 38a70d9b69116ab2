#pragma once

#include <optional>
#include <string>

#include "graph/builder.h"
#include "graph/ops/routing.h"
#include "kernels/clamped_experts.h"

namespace lockstep {

// What files call an expert's three matrices.
struct ExpertNames {
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

struct ExpertOptions {
  int64_t width = 0;
  ExpertNames names;
  // Makes them gpt-oss's experts: with that activation, with biases, also in the router, and in
  // files stacked under names of their own.
  std::optional<kernels::ClampedSwiGlu> clamped;
  bool ungated = false;  // they have no gate, and ReLU² in its place
};

// A mixture of experts: sends each token to its top experts, which are MLPs, and sums their
// weighted outputs. `out` is the builder of the down projections. The router reads `routed_by`, or
// else x.
Value Moe(const Builder& b, const Builder& out, Value x, const RoutingOptions& routing,
          const ExpertOptions& experts, std::optional<Value> routed_by = {});

}  // namespace lockstep
