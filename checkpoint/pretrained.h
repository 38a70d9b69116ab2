#pragma once

#include <string>
#include <vector>

#include "checkpoint/safetensors.h"
#include "graph/graph.h"

namespace lockstep {

// For each of `tensors`, its match among a Hugging Face folder's weights; or nothing, if the folder
// has no weights. A tensor that is missing, of another shape or left over is an error.
StatusOr<std::vector<StoredTensor>> OpenPretrained(const std::string& folder,
                                                   const std::vector<LogicalTensor>& tensors);

}  // namespace lockstep
