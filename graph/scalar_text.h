#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace lockstep {

// Prints the fields that a kernel lists in LS_SCALARS.
class ScalarText {
 public:
  template <class T>
  static std::string Of(const T& fields) {
    ScalarText text;
    text.AddAll(fields);
    return text.text_;
  }

 private:
  template <class T>
  void AddAll(const T& fields) {
    if constexpr (requires { fields.scalars(); }) {
      std::string_view names = fields.scalars().first;
      std::apply([&](const auto&... values) { (Add(TakeName(names), values), ...); },
                 fields.scalars().second);
    }
  }
  template <class T>
  void Add(std::string_view name, const T& value) {
    if constexpr (std::is_class_v<T>) {
      AddAll(value);
    } else if constexpr (std::is_array_v<T> || std::is_floating_point_v<T>) {
      AddValue(name, value);
    } else {
      AddValue(name, static_cast<int64_t>(value));
    }
  }

  static std::string_view TakeName(std::string_view& names);
  void AddValue(std::string_view name, int64_t value);
  void AddValue(std::string_view name, double value);
  // A table is given by its checksum.
  void AddValue(std::string_view name, std::span<const float> table);

  std::string text_;
};

}  // namespace lockstep
