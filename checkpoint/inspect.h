#pragma once

#include <string>

#include "core/status.h"

namespace lockstep {

struct InspectOptions {
  bool quick = false;  // leaves the tensors' own bytes unread
  bool json = false;
};

// Describes a checkpoint, or a run's newest, after checking it.
StatusOr<std::string> InspectCheckpoint(const std::string& path, const InspectOptions& options);

}  // namespace lockstep
