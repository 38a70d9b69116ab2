#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

// Writes a checkpoint of the sources' mean weights, without optimizer state, to a new folder. It
// has the step, settings, history and tokenizer of the latest source. Memory does not grow with the
// model or the sources. Returns the checkpoints' paths.
StatusOr<std::vector<std::string>> Average(const std::vector<std::string>& sources,
                                           const std::string& out);

}  // namespace lockstep
