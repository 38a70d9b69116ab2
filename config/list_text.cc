#include "config/list_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <cmath>

namespace lockstep {

std::vector<std::string> SplitList(std::string_view text) {
  std::string list(text);
  absl::StripAsciiWhitespace(&list);
  if ((list.starts_with('[') && list.ends_with(']')) ||
      (list.starts_with('(') && list.ends_with(')')))
    list = list.substr(1, list.size() - 2);
  const char* separators = list.find(',') != std::string::npos ? "," : " \t\r\n";
  std::vector<std::string> items =
      absl::StrSplit(list, absl::ByAnyChar(separators), absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

std::optional<double> ParseNumber(std::string text) {
  std::erase(text, '_');
  double number = 0;
  if (!absl::SimpleAtod(text, &number) || !std::isfinite(number)) return std::nullopt;
  return number;
}

bool StartsWithNumber(std::string_view text) {
  const std::vector<std::string> items = SplitList(text);
  return !items.empty() && ParseNumber(items[0]).has_value();
}

}  // namespace lockstep
