#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

template <class... Parts>
std::string Cat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class Range>
std::string Join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << item;
    before = separator;
  }
  return out.str();
}

inline constexpr double kGib = 1 << 30;

std::string HumanBytes(int64_t bytes);     // "1.50 GiB"
std::string HumanCount(double count);      // "124M"
std::string HumanSeconds(double seconds);  // "1h02m"

// The candidate that `word` misspells, shortens or lengthens; empty if none is near.
std::string Nearest(std::string_view word, const std::vector<std::string>& candidates);

// Strips the byte-order mark that Windows editors put first.
std::string_view WithoutBom(std::string_view text);

}  // namespace lockstep
