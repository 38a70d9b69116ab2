#pragma once

#include "graph/builder.h"
#include "model/config.h"

namespace lockstep {

// The model's forward pass over `sequences` sequences, as for one device.
Graph BuildGraph(const ModelConfig& config, DType dtype, int64_t sequences, int64_t seq_len);

void Gpt2(const Builder& b, const ModelConfig& c);
void Llama(const Builder& b, const ModelConfig& c);

// What stands for the MLP in a block of a Llama that has experts.
Value Experts(const Builder& block, Value x, const ModelConfig& c);

// The builder of a projection whose output joins the residual stream.
Builder ToResidual(const Builder& b, const ModelConfig& c);

}  // namespace lockstep
