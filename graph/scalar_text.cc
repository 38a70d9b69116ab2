#include "graph/scalar_text.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "core/hash.h"

namespace lockstep {

std::string_view ScalarText::TakeName(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(name.size() + 2, names.size()));
  return name;
}

void ScalarText::AddValue(std::string_view name, int64_t value) {
  if (value != 0) absl::StrAppendFormat(&text_, " %s=%d", std::string(name), value);
}

void ScalarText::AddValue(std::string_view name, double value) {
  if (value != 0) absl::StrAppendFormat(&text_, " %s=%.8g", std::string(name), value);
}

void ScalarText::AddValue(std::string_view name, std::span<const float> table) {
  absl::StrAppendFormat(
      &text_, " %s=#%016x", std::string(name),
      Checksum({reinterpret_cast<const char*>(table.data()), table.size_bytes()}));
}

}  // namespace lockstep
