#pragma once

#include "core/json.h"
#include "model/model.h"
#include "train/tasks/requests.h"

namespace lockstep {

// Turns text into ids and back, through the text tool.
class Tokenizer {
 public:
  using Ids = std::vector<int32_t>;

  // The tokenizer that the user names, or else the weights' own. Without either, bytes are tokens.
  Tokenizer(const Settings& settings, const Model& model, std::string named);
  explicit Tokenizer(ModelFiles files) : files_(std::move(files)) {}

  bool takes_bytes() const { return source_.empty() && files_.empty(); }
  // False if bytes would stand for a vocabulary that has other ids too.
  bool Spells(const Model& model) const { return !takes_bytes() || model.vocab <= 256; }

  StatusOr<Ids> IdsOf(const std::string& text) const;
  StatusOr<std::vector<std::string>> TextsOf(const std::vector<Ids>& sequences) const;
  // For the texts of downstream tasks; null if bytes are tokens.
  TextEncoder Encoder() const;

 private:
  StatusOr<Json> Ask(const char* command, const Json& request) const;

  std::string source_;
  ModelFiles files_;
};

// Replaces control bytes, which data or a model may hold and a terminal would obey.
std::string Printable(std::string text);

}  // namespace lockstep
