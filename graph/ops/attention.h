#pragma once

#include "graph/builder.h"
#include "graph/op.h"
#include "kernels/attention.h"

namespace lockstep {

// Causal attention. The scope's name keys the dropout mask.
Value Attention(const Builder& b, Value q, Value k, Value v, float dropout);

// Inputs: q, k, v, samples.
class AttentionOp : public Op {
 public:
  explicit AttentionOp(float dropout) : dropout_(dropout) {}

  void Forward(Emitter& e) const override;
  void InputGradient(Emitter& e) const override;
  bool keeps_output() const override { return true; }

  float dropout() const { return dropout_; }

 protected:
  // The kernel over all of this rank's tokens, with no results assigned yet.
  kernels::AttentionForward Whole(const Emitter& e) const;
  static Tensor NewLse(Emitter& e, const kernels::AttentionShape& shape);
  // The backward kernel of `forward`, with no gradients assigned yet.
  static kernels::AttentionBackward Reverse(const kernels::AttentionForward& forward);

 private:
  float dropout_;
};

}  // namespace lockstep
