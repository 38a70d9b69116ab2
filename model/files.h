#pragma once

#include <map>
#include <string>

#include "model/config.h"

namespace lockstep {

// What a Hugging Face folder of this model holds beside its weights, by name: config.json, and the
// tokenizer's files if the model came with any.
StatusOr<std::map<std::string, std::string>> HuggingFaceFiles(const ModelConfig& model,
                                                              int64_t seq_len);

}  // namespace lockstep
