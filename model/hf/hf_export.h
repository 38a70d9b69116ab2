#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "model/model.h"

namespace lockstep {

// What an export tells of the training, beside the model's shape.
struct TrainingFacts {
  int64_t longest_sequence = 0;
  std::optional<int64_t> eos;                    // data.eos
  std::map<std::string, std::string> tokenizer;  // its files' bytes by name, if the run knows one
};

// What a Hugging Face folder of this model holds beside its weights: config.json, and if there are
// any, generation_config.json and the tokenizer's files.
StatusOr<ModelFiles> HuggingFaceFiles(const ModelCard& model, const TrainingFacts& facts);

// The tokenizer that the model came with; none for a preset.
StatusOr<ModelFiles> TokenizerFiles(const ModelCard& model);

// Takes a file's name, or its path in a folder.
bool IsTokenizerFile(std::string_view name);
ModelFiles TokenizerFilesAmong(ModelFiles files);

// Where a file lies in a folder. Names hold no slash, so that a checkpoint can list them:
// additional_chat_templates:tools.jinja is additional_chat_templates/tools.jinja.
std::string PathOfFile(std::string name);

}  // namespace lockstep
