#pragma once

#include <cstdint>
#include <string>

namespace lockstep {

// docs/experts.md defines each field.
struct RoutingOptions {
  int64_t experts = 0;
  int64_t top_k = 2;
  bool sigmoid = false;
  bool normalize = true;
  bool biased = false;
  double capacity_factor = 0;
  double balance_weight = 0;
  double z_weight = 0;
  double bias_rate = 0;
  int64_t groups = 1;
  int64_t top_groups = 1;
  double scale = 1;
};

// What DeepSeek-V3's files call the bias that balances a router's load.
inline constexpr const char* kRouterBiasName = "gate.e_score_correction_bias";

// The metrics that routers add to. The losses exist only where their weights are not zero.
inline constexpr const char* kDroppedMetric = "dropped_tokens";
inline constexpr const char* kBalanceLossMetric = "balance_loss";
inline constexpr const char* kRouterZLossMetric = "z_loss";
// How often each of that router's experts was chosen.
inline std::string LoadsMetric(int64_t router) { return "expert_loads." + std::to_string(router); }

}  // namespace lockstep
