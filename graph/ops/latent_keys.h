#pragma once

#include <utility>

#include "graph/builder.h"

namespace lockstep {

// The keys and the values of multi-head latent attention. Each head of `kv` is its own part of the
// key and then a value, `value_dim` wide; `rotary` ends the keys of all heads.
std::pair<Value, Value> LatentKeys(const Builder& b, Value kv, Value rotary, int64_t value_dim);

}  // namespace lockstep
