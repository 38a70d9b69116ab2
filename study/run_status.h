#pragma once

#include <string>

#include "core/status.h"

namespace lockstep {

// What `lockstep status` prints of a run, as text or as one JSON object. It changes nothing.
StatusOr<std::string> RunStatus(const std::string& run_dir, bool json);

}  // namespace lockstep
