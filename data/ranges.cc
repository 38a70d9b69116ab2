#include "data/ranges.h"

#include <utility>

namespace lockstep {

void Append(TokenRanges& ranges, const TokenRange& next) {
  if (next.count == 0) return;
  if (ranges.empty() || ranges.back().end() != next.first) ranges.push_back({next.first, 0});
  ranges.back().count += next.count;
}

int64_t TokensIn(const TokenRanges& ranges) {
  int64_t sum = 0;
  for (const TokenRange& range : ranges) sum += range.count;
  return sum;
}

TokenRanges TakeFirst(TokenRanges& ranges, int64_t count) {
  TokenRanges taken;
  TokenRanges rest;
  for (const TokenRange& range : ranges) {
    const int64_t own = std::min(count, range.count);
    Append(taken, {range.first, own});
    Append(rest, {range.first + own, range.count - own});
    count -= own;
  }
  ranges = std::move(rest);
  return taken;
}

TokenRanges Intersection(const TokenRanges& a, const TokenRanges& b) {
  TokenRanges both;
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end();) {
    Append(both, i->Meet(*j));
    ++(i->end() < j->end() ? i : j);
  }
  return both;
}

}  // namespace lockstep
