#pragma once

#include "graph/emitter.h"
#include "graph/ops/moe.h"

namespace lockstep {

// The routing half of a Moe node.
class Router {
 public:
  // `index` counts the model's routers.
  void Forward(Emitter& e, const RoutingConfig& config, int index);
  // Adds to the gradient of the node's input. The step's statistics are counted here too, since a
  // forward pass may run twice.
  void InputGradient(Emitter& e, const Tensor& dweights);
  void WeightGradient(Emitter& e) const;

  // Without those that were dropped.
  const Tensor& choices() const { return kept_; }
  const Tensor& weights() const { return weights_; }

 private:
  void TallySequences(Emitter& e, bool drops);

  RoutingConfig config_;
  int index_ = 0;
  Tensor logits_;
  Tensor choices_;
  Tensor kept_;
  Tensor weights_;
  Tensor counts_;
  Tensor dlogits_;
};

}  // namespace lockstep
