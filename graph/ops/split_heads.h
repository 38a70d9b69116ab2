#pragma once

#include <vector>

#include "graph/builder.h"

namespace lockstep {

// What each head of a fused projection holds of one value: so many of that value's heads.
struct HeadPart {
  int64_t heads;
  int64_t width;
};

// Takes apart a value whose heads each consist of those parts in turn.
std::vector<Value> SplitHeads(const Builder& b, Value fused, const std::vector<HeadPart>& parts);

}  // namespace lockstep
