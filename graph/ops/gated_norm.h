#pragma once

#include "graph/builder.h"

// Gates on a mixer's heads, element by element.
namespace lockstep {

// x · sigmoid(gate)
Value GateHeads(const Builder& b, Value x, Value gate);

// RMSNorm of each head, with one weight for all, times silu(gate) or sigmoid(gate).
Value RmsNormThenGate(const Builder& b, Value x, Value gate, float eps, bool sigmoid);

// RMSNorm of x · silu(gate) over each of so many groups of heads, with a weight for every column.
Value GateThenRmsNorm(const Builder& b, Value x, Value gate, float eps, int64_t groups);

}  // namespace lockstep
