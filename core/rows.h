#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

// Tables of plain structs as bytes, for files and messages.
namespace lockstep {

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
