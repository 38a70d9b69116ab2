#pragma once

#include <toml++/toml.h>

#include <string>
#include <string_view>

#include "core/status.h"

// TOML's text is Unicode, but a path is any bytes. In a path that is not UTF-8, the private-use
// characters U+EF80 to U+EFFF stand for the bytes 0x80 to 0xFF.
namespace lockstep {

// Escapes `bytes` as UTF-8 that UnescapeBytes turns back. Valid UTF-8 without those private-use
// characters is unchanged.
std::string EscapeBytes(const std::string& bytes);
std::string UnescapeBytes(std::string_view text);

// A TOML string on one line, which is also a JSON string.
std::string QuoteToml(const std::string& bytes);

// Parses TOML, and leaves its strings escaped by EscapeBytes. Errors name `source` and the line.
StatusOr<toml::table> ParseToml(const std::string& bytes, const std::string& source);

}  // namespace lockstep
