#pragma once

#include "config/enums.h"

namespace lockstep {

class Emitter;

// One coarse step of a model. It turns into instructions, and knows no layout: it takes its sizes
// from the tensors it is given. What it saves is whatever its gradients read.
class Op {
 public:
  virtual ~Op() = default;

  virtual void Forward(Emitter& e) const = 0;
  virtual void InputGradient(Emitter& /*e*/) const {}
  // Apart from InputGradient, so that a schedule can put it off.
  virtual void WeightGradient(Emitter& /*e*/) const {}

  // Whether the output may overwrite the first input.
  virtual bool in_place() const { return false; }
  // Whether the gradients read the output, which then must not be overwritten.
  virtual bool keeps_output() const { return false; }
  // The least recomputation under which the output is computed again rather than saved.
  virtual Recompute recomputed_from() const { return Recompute::kFull; }
};

}  // namespace lockstep
