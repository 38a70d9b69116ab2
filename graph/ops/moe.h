#pragma once

#include <string>

#include "graph/builder.h"

namespace lockstep {

// docs/experts.md defines each of these.
struct RoutingConfig {
  int64_t experts = 0;
  int64_t top_k = 2;
  bool sigmoid = false;
  bool normalize = true;
  bool biased = false;
  double capacity_factor = 0;
  double balance_weight = 0;
  double z_weight = 0;
  double bias_rate = 0;
};

// As DeepSeek-V3 has it.
inline constexpr const char* kRouterBiasName = "gate.e_score_correction_bias";

// What files call an expert's three matrices.
struct ExpertNames {
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// Sends each token to its top experts, which are gated MLPs of width `ffn`, and sums their weighted
// outputs. `out` is the builder of the down projections.
Value Moe(const Builder& b, const Builder& out, Value x, int64_t ffn, const RoutingConfig& routing,
          const ExpertNames& names);

}  // namespace lockstep
