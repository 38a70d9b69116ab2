#pragma once

#include "model/spec.h"

namespace lockstep {

// The forward pass of every built-in family: an embedding, the blocks, a norm, and the loss.
void Decoder(const Builder& b, const ModelSpec& m);

}  // namespace lockstep
