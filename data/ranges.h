#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace lockstep {

// Consecutive tokens of a corpus.
struct TokenRange {
  static TokenRange Between(int64_t first, int64_t end) {
    return {first, std::max<int64_t>(end - first, 0)};
  }
  bool operator==(const TokenRange&) const = default;

  int64_t end() const { return first + count; }
  TokenRange Meet(const TokenRange& other) const {
    return Between(std::max(first, other.first), std::min(end(), other.end()));
  }

  int64_t first = 0;
  int64_t count = 0;
};

using TokenRanges = std::vector<TokenRange>;

// Joins `next` to the last range if it follows that, and leaves out an empty one.
void Append(TokenRanges& ranges, const TokenRange& next);
int64_t TokensIn(const TokenRanges& ranges);
// Takes `count` tokens off the front.
TokenRanges TakeFirst(TokenRanges& ranges, int64_t count);
// The tokens that are in both lists, each of which is in order.
TokenRanges Intersection(const TokenRanges& a, const TokenRanges& b);

}  // namespace lockstep
