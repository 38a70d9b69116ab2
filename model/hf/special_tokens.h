#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "model/model.h"

namespace lockstep {

// What a tokenizer's files say of the tokens that are no text.
struct SpecialTokens {
  static StatusOr<SpecialTokens> Read(const ModelFiles& tokenizer);

  std::map<int64_t, std::string> added;  // by id
  std::optional<int64_t> bos;
  std::optional<int64_t> eos;  // where none is declared, the usual one that `tokenize` takes
};

// Spells out what a tokenizer's files leave to its own family of models. Without a class,
// transformers takes that of this model's family, which splits text its own way; and llama.cpp
// stops at a tokenizer.json that does not name its algorithm, as GPT-2's does not.
Status DeclareTokenizer(const ModelCard& model, ModelFiles& files);

}  // namespace lockstep
