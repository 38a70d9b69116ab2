#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// Plain values as the bytes that they have in memory, for messages and little-endian files.
namespace lockstep {

template <class T>
std::string PackValue(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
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

// The bytes of a table of plain structs, which may have no padding.
template <class Row>
std::string_view BytesOfRows(std::span<const Row> rows) {
  static_assert(std::has_unique_object_representations_v<Row>);
  return {reinterpret_cast<const char*>(rows.data()), rows.size_bytes()};
}

// Bytes that make no whole row are left out.
template <class Row>
std::vector<Row> RowsOfBytes(std::string_view bytes) {
  std::vector<Row> rows(bytes.size() / sizeof(Row));
  std::copy_n(bytes.begin(), rows.size() * sizeof(Row), reinterpret_cast<char*>(rows.data()));
  return rows;
}

}  // namespace lockstep
