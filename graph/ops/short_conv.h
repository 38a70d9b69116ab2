#pragma once

#include <string>
#include <vector>

#include "graph/builder.h"

namespace lockstep {

struct ConvOptions {
  int64_t taps = 4;
  bool bias = false;
};

struct ConvInput {
  std::string name;  // neighbours of one name are runs of channels of one convolution in files
  Value x;
  float unit_length = 0;  // each head of the output is scaled to this length, unless it is 0
};

// For each input, silu of a causal depthwise convolution along its document.
std::vector<Value> ShortConv(const Builder& b, const std::vector<ConvInput>& inputs,
                             ConvOptions options);

}  // namespace lockstep
