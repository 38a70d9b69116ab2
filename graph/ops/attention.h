#pragma once

#include "graph/builder.h"
#include "kernels/attention_options.h"

namespace lockstep {

// Causal attention, with GQA where k and v have fewer heads than q. The scope's name keys the
// dropout mask. The options' widths are taken from the values. With `sinks`, each head has a
// learned logit that takes a share of its softmax.
Value Attention(const Builder& b, Value q, Value k, Value v, kernels::AttentionOptions options,
                bool sinks = false);

}  // namespace lockstep
