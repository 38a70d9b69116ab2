#pragma once

#include "launch/process.h"

namespace lockstep {

struct PlanOptions {
  Words settings;
  bool json = false;
  bool search = false;
  int program = -1;  // a rank
  std::string trace;
};

// Runs `lockstep plan`, and returns what it prints.
StatusOr<std::string> PlanCommand(const PlanOptions& options);

}  // namespace lockstep
