#pragma once

#include <string>

#include "model/hf/safetensors.h"

// The weights of a Hugging Face folder.
namespace lockstep {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr const char* kHeadName = "lm_head.weight";

// From the files that transformers would read, without the prefixes that PyTorch's wrappers add,
// and with stacked experts taken apart. None if the folder has no weights. Weights in another form
// are refused, since to start at random beside them would be a silent surprise.
StatusOr<StoredTensors> ReadWeights(const std::string& folder);

// Whether the folder stores an output head that differs from its embedding.
bool HasOwnHead(const std::string& folder);

// Whether there is such a file. A link to nothing is refused, as in a snapshot of the Hugging Face
// cache that was copied without its blobs.
StatusOr<bool> IsPresent(const std::string& path);

}  // namespace lockstep
