#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>

// Plain values as the bytes that they have in memory, for messages and little-endian files.
namespace lockstep {

template <class T>
std::string PackValues(std::span<const T> values) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <class T>
std::string PackValue(const T& value) {
  return PackValues<T>({&value, 1});
}

// A text goes with its length.
inline std::string PackValue(const std::string& text) { return PackValue(text.size()) + text; }

// Takes one value off the front of `bytes`, which must hold it.
template <class T>
T UnpackValue(std::string_view& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

template <>
inline std::string UnpackValue(std::string_view& bytes) {
  const auto length = UnpackValue<size_t>(bytes);
  std::string text(bytes.substr(0, length));
  bytes.remove_prefix(length);
  return text;
}

}  // namespace lockstep
