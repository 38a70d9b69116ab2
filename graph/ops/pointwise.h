#pragma once

#include "graph/builder.h"

namespace lockstep {

Value Add(const Builder& b, Value x, Value y);

// GELU in its tanh form, as GPT-2 has it.
Value Gelu(const Builder& b, Value x);

// silu(gate) · up
Value SwiGlu(const Builder& b, Value gate, Value up);

// The scope's name keys the mask, so each dropout needs its own.
Value Dropout(const Builder& b, Value x, float rate);

}  // namespace lockstep
