#include "data/vocabulary.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "core/json.h"

namespace lockstep {
namespace {

using Tokens = std::map<int64_t, std::string>;

// The readers of JSON throw where a file has another shape than transformers writes.
void AddByToken(const Json& ids, Tokens& tokens) {
  for (const auto& [token, id] : ids.items()) tokens.emplace(id.get<int32_t>(), token);
}

void AddTokenizer(const Json& tokenizer, Tokens& tokens) {
  if (tokenizer.contains("added_tokens")) {
    for (const Json& token : tokenizer["added_tokens"])
      tokens.emplace(token.at("id").get<int32_t>(), token.at("content").get<std::string>());
  }
  const Json& vocab = tokenizer.at("model").at("vocab");
  if (vocab.is_object()) return AddByToken(vocab, tokens);
  int64_t id = 0;  // Unigram lists each token with its score
  for (const Json& entry : vocab) tokens.emplace(id++, entry.at(0).get<std::string>());
}

void AddConfig(const Json& config, Tokens& tokens) {
  if (!config.contains("added_tokens_decoder")) return;
  for (const auto& [key, token] : config["added_tokens_decoder"].items()) {
    if (int32_t id = 0; absl::SimpleAtoi(key, &id))
      tokens.emplace(id, token.at("content").get<std::string>());
  }
}

// Takes one length-delimited protobuf field number 1 off the front, if that comes next.
std::optional<std::string_view> TakeFirstField(std::string_view& message) {
  if (!message.starts_with('\x0A')) return std::nullopt;
  size_t length = 0;
  for (size_t i = 1; i < std::min<size_t>(message.size(), 5); ++i) {
    length |= static_cast<size_t>(message[i] & 0x7F) << 7 * (i - 1);
    if ((message[i] & 0x80) != 0) continue;
    const std::string_view field = message.substr(i + 1, length);
    message.remove_prefix(i + 1 + field.size());
    return field;
  }
  return std::nullopt;
}

// A SentencePiece model starts with its pieces, and each piece with its text.
void AddPieces(std::string_view model, Tokens& tokens) {
  while (auto piece = TakeFirstField(model))
    tokens.emplace(tokens.size(), TakeFirstField(*piece).value_or(""));
}

// Whether a token is reserved. Llama 3's later releases name some of those, and no text has them.
bool IsPlaceholder(const std::string& token) { return token.starts_with("<|reserved_"); }

}  // namespace

StatusOr<Vocabulary> Vocabulary::Of(const std::map<std::string, std::string>& files,
                                    Json* tokenizer) {
  Vocabulary vocabulary;
  const bool is_fast = files.contains("tokenizer.json");
  if (!is_fast && !files.contains("vocab.json")) {
    if (!files.contains("tokenizer.model")) return vocabulary;
    AddPieces(files.at("tokenizer.model"), vocabulary.tokens_);
  }
  // The first file to name an id holds.
  for (const auto& [name, add] :
       {is_fast ? std::pair{"tokenizer.json", &AddTokenizer} : std::pair{"vocab.json", &AddByToken},
        std::pair{"tokenizer_config.json", &AddConfig},
        std::pair{"added_tokens.json", &AddByToken}}) {
    const auto file = files.find(name);
    if (file == files.end()) continue;
    LS_ASSIGN(Json json, ParseJsonObject(file->second, name));
    try {
      add(json, vocabulary.tokens_);
    } catch (const Json::exception& error) {
      return BadInput(name, " does not list its tokens as transformers does: ", error.what());
    }
    if (tokenizer != nullptr && add == &AddTokenizer) *tokenizer = std::move(json);
  }
  return vocabulary;
}

std::optional<int64_t> Vocabulary::FirstConflict(const Vocabulary& other) const {
  if (size() < other.size()) return other.FirstConflict(*this);
  for (const auto& [id, token] : other.tokens_) {
    const auto own = tokens_.find(id);
    if (own == tokens_.end()) return id;
    if (own->second != token && !IsPlaceholder(token) && !IsPlaceholder(own->second)) return id;
  }
  return std::nullopt;
}

std::string Vocabulary::Describe(int64_t id) const {
  const auto token = tokens_.find(id);
  return token == tokens_.end() ? "unused" : Dump(Json(token->second.substr(0, 60)));
}

}  // namespace lockstep
