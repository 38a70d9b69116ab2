#pragma once

#include <string>
#include <vector>

#include "graph/builder.h"

namespace lockstep {

class Emitter;

struct LinearOptions {
  bool bias = false;
  bool transposed = false;  // files hold the weight as [in, out]
  LogicalTensor::Use use = LogicalTensor::kHidden;
};

struct Projection {
  std::string name;  // neighbours of one name are runs of rows of one logical tensor
  Axis axis;
};

// Several projections of x, computed as one GEMM.
std::vector<Value> Linear(const Builder& b, Value x, const std::vector<Projection>& projections,
                          LinearOptions options = {});

inline Value Linear(const Builder& b, Value x, Axis out, LinearOptions options = {}) {
  return Linear(b, x, {Projection{"", out}}, options)[0];
}

// For any op that finds y = x · Wᵀ, where W is its node's parameter `weight`: adds dyᵀ · x to dW.
void AddWeightGradient(Emitter& e, int weight, const Tensor& dy, const Tensor& x);

}  // namespace lockstep
