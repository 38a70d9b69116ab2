#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "core/status.h"

namespace lockstep {

using Json = nlohmann::json;

// Parses an object nested at most 32 deep. Errors start with `source`.
StatusOr<Json> ParseJsonObject(std::string_view text, const std::string& source);

// JSON text on one line. Bytes that are not UTF-8, which a path may hold, are replaced.
template <class AnyJson>
std::string Dump(const AnyJson& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// The text as Dump would store it.
inline std::string AsUtf8(const std::string& text) { return Json::parse(Dump(Json(text))); }

// Read a field that people may have edited: NaN or empty if it is missing or of another type.
double NumberAt(const Json& object, const char* key);
std::string TextAt(const Json& object, const char* key);

inline constexpr int64_t kMaxJsonBytes = 64 << 20;

// ParseJsonObject for a file of at most kMaxJsonBytes.
StatusOr<Json> ReadJsonObject(const std::string& path);

}  // namespace lockstep
