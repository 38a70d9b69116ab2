#pragma once

#include "launch/process.h"

namespace lockstep {

struct InspectRequest {
  Words words;
  int64_t step = 0;
  bool quick = false;
  bool json = false;
};

// Runs `lockstep inspect`, and returns what it prints.
StatusOr<std::string> Inspect(const InspectRequest& request);

}  // namespace lockstep
