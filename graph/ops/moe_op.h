#pragma once

#include "graph/op.h"
#include "graph/ops/router.h"
#include "kernels/experts.h"

namespace lockstep {

// What this rank's experts do with some rows. Each step comes back as instructions.
class LocalExperts {
 public:
  struct Size {
    int64_t expected;  // sorted rows, at an even load
    int64_t saved;     // those whose activations are saved
  };

  // `starts` is room for those of SortChoices, and `total` the host's copy of their last, which is
  // absent if all rows are sure to be saved.
  Instruction Sort(Emitter& e, const Tensor& choices, int64_t first_expert, const Tensor& starts,
                   const Tensor& total);
  Routine Forward(Emitter& e, const Tensor& x, const Tensor& weights, Size size, const Tensor& y);
  Routine Backward(Emitter& e, const Tensor& x, const Tensor& dy, const Tensor& dx,
                   const Tensor& dweights) const;

 private:
  kernels::Experts forward_;
};

// A Moe with all experts on this rank.
class MoeOp : public Op {
 public:
  enum Inputs { kX, kSamples, kPositions, kPadding };
  enum Parameters { kGate, kGateUp, kDown, kBias };

  MoeOp(const RoutingConfig& routing, int index) : routing_(routing), index_(index) {}

  void Forward(Emitter& e) const override;
  void InputGradient(Emitter& e) const override;
  void WeightGradient(Emitter& e) const override;

  const RoutingConfig& routing() const { return routing_; }

 protected:
  // From the node's input to its output, and back. The experts' weight gradients are part of the
  // way back: to put them off would keep every routed row.
  virtual void ExpertsForward(Emitter& e, const Router& router) const;
  virtual void ExpertsBackward(Emitter& e, const Tensor& dweights) const;

 private:
  RoutingConfig routing_;
  int index_;
};

}  // namespace lockstep
