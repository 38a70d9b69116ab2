#include "core/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {
namespace {

// Counts insertions, deletions, replacements, and swaps of neighbours.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector d(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(d[0].begin(), d[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    d[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = d[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      d[i][j] = std::min({replace, d[i - 1][j] + 1, d[i][j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        d[i][j] = std::min(d[i][j], d[i - 2][j - 2] + 1);
    }
  }
  return d.back().back();
}

std::string WithUnit(double value, double factor, const std::vector<const char*>& units) {
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= factor;
  return absl::StrFormat("%.3g%s", value, units[unit]);
}

}  // namespace

std::string HumanBytes(int64_t bytes) {
  return WithUnit(static_cast<double>(bytes), 1024, {" B", " KiB", " MiB", " GiB", " TiB", " PiB"});
}

std::string HumanCount(double count) { return WithUnit(count, 1000, {"", "k", "M", "B", "T"}); }

std::string HumanSeconds(double seconds) {
  const int64_t s = std::llround(seconds);
  if (s < 60) return absl::StrFormat("%ds", s);
  if (s < 3600) return absl::StrFormat("%dm%02ds", s / 60, s % 60);
  if (s < 86400) return absl::StrFormat("%dh%02dm", s / 3600, s / 60 % 60);
  return absl::StrFormat("%dd%02dh", s / 86400, s / 3600 % 24);
}

std::string Nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string typed = absl::AsciiStrToLower(std::string(word.substr(0, 100)));
  std::string nearest;
  size_t least = SIZE_MAX;
  for (const std::string& candidate : candidates) {
    const std::string other = absl::AsciiStrToLower(candidate);
    const size_t distance = EditDistance(typed, other);
    const size_t shorter = std::min(typed.size(), other.size());
    const bool is_near = distance <= shorter / 3 ||
                         (shorter >= 4 && (typed.starts_with(other) || other.starts_with(typed)));
    if (!is_near || distance >= least) continue;
    least = distance;
    nearest = candidate;
  }
  return nearest;
}

std::string_view WithoutBom(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

}  // namespace lockstep
