#pragma once

#include "graph/builder.h"

namespace lockstep {

// Says that the logits of the attention in `b`'s scope grow with `count` features of each head of
// `projected`, from its `first` on. That is a linear's output, whose weights and bias QK-clip will
// scale by the head's factor to that power.
void DeclareLogitSource(const Builder& b, Value projected, int64_t first, int64_t count,
                        float power);

}  // namespace lockstep
