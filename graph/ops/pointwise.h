#pragma once

#include "graph/builder.h"

namespace lockstep {

Value Add(const Builder& b, Value x, Value y);

// GELU in its tanh form, as GPT-2 has it.
Value Gelu(const Builder& b, Value x);

// max(x, 0)²
Value SquaredRelu(const Builder& b, Value x);

// silu(gate) · up
Value SwiGlu(const Builder& b, Value gate, Value up);

// gelu(gate) · up
Value GeGlu(const Builder& b, Value gate, Value up);

Value Scale(const Builder& b, Value x, float factor);

// sigmoid(gate) · x, where the gate is one number for each token.
Value SigmoidGate(const Builder& b, Value x, Value gate);

// Two values of plain widths, side by side.
Value Concat(const Builder& b, Value left, Value right);

// The scope's name keys the mask, so each dropout needs its own.
Value Dropout(const Builder& b, Value x, float rate);

}  // namespace lockstep
