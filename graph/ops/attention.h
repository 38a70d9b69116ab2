#pragma once

#include "graph/builder.h"

namespace lockstep {

struct AttentionOptions {
  int64_t window = 0;
  float dropout = 0;
};

// Causal attention, with GQA where k and v have fewer heads than q. The scope's name keys the
// dropout mask.
Value Attention(const Builder& b, Value q, Value k, Value v, const AttentionOptions& options);

}  // namespace lockstep
