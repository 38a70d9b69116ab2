#include "graph/graph.h"

#include <algorithm>

namespace lockstep {

void Axis::Narrow(int64_t index, int64_t shares) {
  first = total * index / shares;
  count = std::max<int64_t>(total * (index + 1) / shares - first, 1);
}

int64_t Parameter::rows() const {
  int64_t sum = padding;
  for (const Section& section : sections) sum += section.axis.size();
  return sum;
}

DType Graph::TypeOf(const Parameter& parameter) const {
  if (parameter.kind == Parameter::kRouterBias) return DType::kF32;
  return fp8 && parameter.kind == Parameter::kLinear ? DType::kE4M3 : dtype;
}

}  // namespace lockstep
