#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "model/config.h"

namespace lockstep {

// What a tokenizer's files say of the tokens that are no text.
struct SpecialTokens {
  static StatusOr<SpecialTokens> Read(const ModelFiles& tokenizer);

  std::map<int64_t, std::string> added;  // by id
  std::optional<int64_t> bos;
  std::optional<int64_t> eos;  // where none is declared, the usual one that `tokenize` takes
};

// Gives a tokenizer.json that names no class the generic one, and the model's start and end tokens.
// transformers would otherwise take the class of the model's family, which splits text its own way.
Status DeclareTokenizer(const ModelConfig& model, ModelFiles& files);

}  // namespace lockstep
