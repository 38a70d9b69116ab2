#pragma once

#include "model/hf/common_fields.h"
#include "model/mixers/linear_attention.h"

// The fields of config.json that hybrids of attention and linear attention share.
namespace lockstep {

// A list that names each block's part for one branch. `names` maps the file's words to parts. Where
// the field is absent the blocks stay as they are.
void PartListField(ConfigTable& t, const std::string& field, BranchSpec BlockSpec::*branch,
                   const std::map<std::string, std::string>& names, ModelSpec& m);

// The context of a model without positions.
void ContextLengthField(ConfigTable& t, ModelSpec& m, int64_t otherwise);

// Qwen3-Next's and Qwen3.5's blocks but for their experts: Gated DeltaNet, and gated attention.
void QwenHybridFields(ConfigTable& t, ModelSpec& m, bool fused_projections);

}  // namespace lockstep
