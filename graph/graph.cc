#include "graph/graph.h"

namespace lockstep {

int64_t Parameter::rows() const {
  int64_t sum = padding;
  for (const Section& section : sections) sum += section.axis.size();
  return sum;
}

int64_t Graph::ParameterCount() const {
  int64_t sum = 0;
  for (const LogicalTensor& tensor : tensors) sum += tensor.size();
  return sum;
}

}  // namespace lockstep
