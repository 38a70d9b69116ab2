#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "model/hf/safetensors.h"

namespace lockstep {

// For each of `tensors`, its match among a Hugging Face folder's weights; or nothing, if the folder
// has no weights. A tensor that is missing, of another shape or left over is an error. Only
// a vocabulary table may have fewer rows than is asked for.
StatusOr<std::vector<StoredTensor>> OpenPretrained(const std::string& folder,
                                                   const std::vector<LogicalTensor>& tensors);

// Tells one trained model from another of equal shape, by a few KiB of each tensor. It does not
// depend on the folder's place or its shards, and is 0 only where there are no weights.
StatusOr<uint64_t> FingerprintOfWeights(const std::string& folder);

// A tensor of Mixtral's experts under the name that most families give it. transformers 5 can save
// them so, and a model of lockstep_moe may have come to fit such a family.
std::string AsQwenNamesIt(const std::string& name);

}  // namespace lockstep
