#pragma once

#include "core/json.h"
#include "model/config.h"

namespace lockstep {

// The fields of config.json that say what the model computes, under the model_type whose class
// computes the same. `positions` is the longest context to declare for rotary positions.
Json HuggingFaceConfig(const ModelConfig& c, int64_t positions);

// If not, only Lockstep loads a folder with that config.
bool TransformersHasClassFor(const ModelConfig& c);

}  // namespace lockstep
