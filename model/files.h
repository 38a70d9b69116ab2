#pragma once

#include <map>
#include <optional>
#include <string>

#include "model/config.h"

namespace lockstep {

// What an export tells of the training, beside the model's shape.
struct TrainingFacts {
  int64_t longest_sequence = 0;
  std::optional<int64_t> eos;                    // data.eos
  std::map<std::string, std::string> tokenizer;  // its files' bytes by name, if the run knows one
};

// What a Hugging Face folder of this model holds beside its weights, by name: config.json, and the
// tokenizer's files if the model came with any.
StatusOr<std::map<std::string, std::string>> HuggingFaceFiles(const ModelConfig& model,
                                                              const TrainingFacts& facts);

}  // namespace lockstep
