#include "core/json.h"

#include <stdexcept>

#include "core/io/file.h"

namespace lockstep {

StatusOr<Json> ParseJsonObject(std::string_view text, const std::string& source) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > 32) throw std::length_error("it is nested more than 32 deep");
    return true;
  };
  try {
    Json json = Json::parse(text, limit_depth);
    if (!json.is_object()) return BadInput(source, " does not hold a JSON object");
    return json;
  } catch (const std::exception& error) {
    const std::string_view what = error.what();
    const size_t after_tag = what.starts_with("[") ? what.find("] ") + 2 : 0;
    return BadInput(source, " is not valid JSON: ", what.substr(after_tag, 200));
  }
}

double NumberAt(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_number() ? object[key].get<double>() : NAN;
}

std::string TextAt(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

StatusOr<Json> ReadJsonObject(const std::string& path) {
  LS_ASSIGN(const std::string text, ReadText(path, kMaxJsonBytes));
  return ParseJsonObject(text, path);
}

}  // namespace lockstep
