#pragma once

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "core/hash.h"

namespace lockstep {

// " name=value", or nothing for a zero. A table is given by its checksum, and a kernel or another
// struct by the fields that it lists in LS_SCALARS.
template <class T>
std::string ScalarText(const T& value, const std::string& name = "") {
  if constexpr (requires { value.scalars(); }) {
    std::string text;
    std::string_view names = value.scalars().first;
    const auto add = [&](const auto& field) {
      const std::string own(names.substr(0, names.find(',')));
      names.remove_prefix(std::min(own.size() + 2, names.size()));
      text += ScalarText(field, own);
    };
    std::apply([&](const auto&... fields) { (add(fields), ...); }, value.scalars().second);
    return text;
  } else if constexpr (std::is_class_v<T>) {
    return "";
  } else if constexpr (std::is_array_v<T>) {
    return absl::StrFormat(" %s=#%016x", name,
                           Checksum({reinterpret_cast<const char*>(value), sizeof value}));
  } else if constexpr (std::is_floating_point_v<T>) {
    return value == 0 ? "" : absl::StrFormat(" %s=%.8g", name, value);
  } else {
    return value == T{} ? "" : absl::StrFormat(" %s=%d", name, static_cast<int64_t>(value));
  }
}

}  // namespace lockstep
