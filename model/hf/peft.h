#pragma once

#include <string>
#include <vector>

#include "config/settings.h"
#include "core/status.h"
#include "graph/logical_tensor.h"
#include "model/hf/safetensors.h"
#include "model/model.h"

// The folders in which peft keeps LoRA adapters.
namespace lockstep {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// The tensor of peft's that holds a weight's matrix 'A' or 'B'. For a stack of experts it holds
// those of all: the As one below the other, and the Bs interleaved column by column.
struct PeftTensor {
  // `adapted` is from AdaptedWeights, and has `weight`.
  static PeftTensor Of(const LogicalTensor& weight, char matrix, int64_t rank,
                       const std::vector<const LogicalTensor*>& adapted);
  // The place of element i, among `size`, of the matrix of one of `count` members.
  static int64_t IndexOf(int64_t i, int64_t size, int64_t member, int64_t count, char matrix) {
    return matrix == 'A' ? member * size + i : i * count + member;
  }

  std::string name;
  std::vector<int64_t> shape;
};

// By a Graph's tensor: for an adapter, its match in the folder. Refuses another rank or scale, a
// variant of LoRA, and a tensor that is missing or left over.
StatusOr<std::vector<StoredTensor>> OpenPeftAdapters(const std::string& folder,
                                                     const LoraSettings& lora,
                                                     const std::vector<LogicalTensor>& tensors);

// The text of adapter_config.json for a model's adapters, if peft can load them all. `base` names
// their base for people and for peft's AutoPeftModel.
StatusOr<std::string> PeftConfig(const Model& model, const std::string& base);

// The weights that have an adapter which peft has a place for, which those of MTP blocks lack.
std::vector<const LogicalTensor*> AdaptedWeights(const std::vector<LogicalTensor>& tensors);

}  // namespace lockstep
