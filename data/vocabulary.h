#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "core/json.h"
#include "core/status.h"

namespace lockstep {

// What each id of a Hugging Face tokenizer means, however its files are laid out.
class Vocabulary {
 public:
  // Reads the files, by name. Empty without a tokenizer.json, vocab.json or tokenizer.model.
  // `tokenizer` gets the parsed tokenizer.json.
  static StatusOr<Vocabulary> Of(const std::map<std::string, std::string>& files,
                                 Json* tokenizer = nullptr);

  // One more than the largest id.
  int64_t size() const { return tokens_.empty() ? 0 : tokens_.rbegin()->first + 1; }
  const std::map<int64_t, std::string>& tokens() const { return tokens_; }

  // The first id of the smaller vocabulary that the larger lacks, or gives to another token. Of two
  // of one size, `other` counts as the smaller.
  std::optional<int64_t> FirstConflict(const Vocabulary& other) const;
  // An id's token in quotes, or "unused".
  std::string Describe(int64_t id) const;

 private:
  std::map<int64_t, std::string> tokens_;
};

}  // namespace lockstep
