#pragma once

#include "graph/emitter.h"
#include "graph/ops/routing.h"

namespace lockstep {

// The inputs and parameters of an MoE node.
namespace moe {
enum Inputs { kX, kSamples, kPositions, kPadding, kRoutedBy };
// The three biases are those of gpt-oss's experts. A routing bias comes last.
enum Parameters { kGate, kGateUp, kDown, kGateBias, kGateUpBias, kDownBias };

inline bool HasBiases(const Emitter& e) { return bool{e.Weight(kDownBias)}; }
// Experts in a latent width have an input other than their router's.
inline Inputs RoutersInput(const Emitter& e) { return e.Input(kRoutedBy) ? kRoutedBy : kX; }
}  // namespace moe

// The routing half of an MoE node.
class Router {
 public:
  // `index` counts the model's routers.
  void Forward(Emitter& e, const RoutingOptions& config, int index);
  // Adds to the gradient of the node's input. The step's statistics are counted here too, since a
  // forward pass may run twice.
  void InputGradient(Emitter& e, const Tensor& dweights);
  void WeightGradient(Emitter& e) const;
  void MetricsAlone(Emitter& e);

  // The choices, without those that were dropped.
  const Tensor& choices() const { return kept_; }
  const Tensor& weights() const { return weights_; }

 private:
  void TallySequences(Emitter& e, bool drops);

  RoutingOptions config_;
  int index_ = 0;
  Tensor logits_;
  Tensor choices_;
  Tensor kept_;
  Tensor weights_;
  Tensor counts_;
  Tensor dlogits_;
};

}  // namespace lockstep
