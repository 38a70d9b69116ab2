#include "config/toml_text.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <sstream>
#include <utility>
#include <vector>

#include "core/json.h"

namespace lockstep {
namespace {

// toml++ recurses on each part of a key, and looks through all tables for each new one.
constexpr int kMaxKeyParts = 16;
constexpr int kMaxKeys = 10000;

// The UTF-8 of U+EF00 + `byte`.
std::string StandIn(unsigned char byte) {
  return {'\xEE', static_cast<char>(0xBC | byte >> 6), static_cast<char>(byte & 0xBF)};
}

bool HasStandIn(const std::string& text) {
  return absl::StrContains(text, "\xEE\xBE") || absl::StrContains(text, "\xEE\xBF");
}

// The length of the string or the comment with which `text` starts; 1 if it starts with neither.
size_t TokenLength(std::string_view text) {
  const char first = text[0];
  if (first == '#') return std::min(text.find('\n'), text.size());
  if (first != '"' && first != '\'') return 1;
  const std::string triple(3, first);
  const std::string_view quotes = text.substr(0, text.starts_with(triple) ? 3 : 1);
  size_t end = quotes.size();
  while (end < text.size() && !text.substr(end).starts_with(quotes))
    end += first == '"' && text[end] == '\\' ? 2 : 1;
  end += quotes.size();
  // The contents of a multi-line string may end with its own kind of quote.
  if (quotes == triple) end = text.find_first_not_of(first, end);
  return std::min(end, text.size());
}

// Outside strings and comments, a value has at most one dot, so any more are a key's.
Status CheckLimits(std::string_view text, const std::string& source) {
  int dots = 0;
  int keys = 0;
  for (size_t at = 0; at < text.size(); at += TokenLength(text.substr(at))) {
    const char c = text[at];
    const auto place = [&] {
      return Cat(source, ":", 1 + std::ranges::count(text.substr(0, at), '\n'));
    };
    if (c == '\n' || c == ',' || c == '=') dots = 0;
    if (c == '.' && ++dots == kMaxKeyParts)
      return BadInput(place(), ": a key is nested more than ", kMaxKeyParts, " deep");
    if ((c == '=' || c == '[') && ++keys > kMaxKeys)
      return BadInput(place(), ": there are more than ", kMaxKeys, " keys, tables and lists");
  }
  return OkStatus();
}

}  // namespace

std::string EscapeBytes(const std::string& bytes) {
  if (AsUtf8(bytes) == bytes && !HasStandIn(bytes)) return bytes;
  std::string text;
  for (const unsigned char byte : bytes)
    text += byte < 0x80 ? std::string(1, static_cast<char>(byte)) : StandIn(byte);
  return text;
}

std::string UnescapeBytes(std::string_view text) {
  std::string bytes(text);
  if (!HasStandIn(bytes)) return bytes;
  std::vector<std::pair<std::string, std::string>> table;
  for (int byte = 0x80; byte <= 0xFF; ++byte)
    table.emplace_back(StandIn(byte), std::string(1, static_cast<char>(byte)));
  return absl::StrReplaceAll(bytes, table);
}

std::string QuoteToml(const std::string& bytes) {
  const toml::value<std::string> text(EscapeBytes(bytes));
  // A stand-in is written as \uEF.., since the character itself would be read as its own bytes.
  std::ostringstream quoted;
  quoted << toml::toml_formatter(
      text, *text == bytes ? toml::format_flags::allow_unicode_strings : toml::format_flags::none);
  return quoted.str();
}

StatusOr<toml::table> ParseToml(const std::string& bytes, const std::string& source) {
  LS_TRY(CheckLimits(bytes, source));
  try {
    return toml::parse(EscapeBytes(bytes));
  } catch (const toml::parse_error& error) {
    return BadInput(source, ":", error.source().begin.line, ": ", error.description());
  }
}

}  // namespace lockstep
