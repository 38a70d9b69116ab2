#include "data/token_bytes.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "core/json.h"
#include "data/vocabulary.h"

namespace lockstep {
namespace {

constexpr const char* kSpaceMark = "\u2581";  // SentencePiece's

// Byte-level BPE writes each byte as one character.
int64_t ByteLevelLength(const std::string& token) {
  return std::ranges::count_if(token, [](char c) { return (c & 0xC0) != 0x80; });
}

int64_t SentencePieceLength(const std::string& token) {
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.ends_with('>');
  return is_byte ? 1 : std::ssize(absl::StrReplaceAll(token, {{kSpaceMark, " "}}));
}

}  // namespace

StatusOr<std::vector<int32_t>> BytesOfTokens(const std::map<std::string, std::string>& files) {
  std::vector<int32_t> bytes;
  if (!files.contains("tokenizer.json")) return bytes;
  Json whole;
  LS_ASSIGN(const Vocabulary vocabulary, Vocabulary::Of(files, &whole));
  std::string steps;
  for (const char* step : {"normalizer", "pre_tokenizer", "decoder"})
    steps += Dump(whole.value(step, Json()));
  const bool byte_level = absl::StrContains(steps, "ByteLevel");
  if (!byte_level && !absl::StrContains(steps, kSpaceMark)) return bytes;

  constexpr int64_t kMostIds = 1 << 24;  // as in a model
  bytes.resize(std::clamp<int64_t>(vocabulary.size(), 0, kMostIds));
  const auto set = [&](int64_t id, int64_t length) {
    if (id >= 0 && id < std::ssize(bytes)) bytes[id] = static_cast<int32_t>(length);
  };
  for (const auto& [id, token] : vocabulary.tokens())
    set(id, byte_level ? ByteLevelLength(token) : SentencePieceLength(token));
  for (const Json& token : whole.value("added_tokens", Json::array())) {
    const bool special = token.value("special", Json()) == true;
    set(token.at("id"), special ? 0 : SentencePieceLength(token.at("content")));
  }
  return bytes;
}

}  // namespace lockstep
