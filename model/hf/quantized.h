#pragma once

#include <nlohmann/json_fwd.hpp>

#include "model/hf/safetensors.h"

namespace lockstep {

// Whether weights can be read that are stored as this quantization_config says.
bool CanDequantize(const nlohmann::json& quantization);

// Replaces block-scaled FP8 tensors, as DeepSeek publishes, and MXFP4 ones, as gpt-oss has, by
// tensors that read as their values.
Status Dequantize(const nlohmann::json& quantization, StoredTensors& tensors);

}  // namespace lockstep
