#pragma once

#include <memory>
#include <optional>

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
    // Whether their inputs are saved too. If so, the backward pass reads x only for the overflow.
    bool with_inputs = false;
  };
  struct Gradients {
    Routine inputs;
    Routine overflow;  // both gradients, of the rows that were not saved
    Routine weights;   // of the saved rows; nothing waits for it
  };

  // `starts` is room for those of SortChoices, and `total` the host's copy of their last, which is
  // absent if all rows are sure to be saved.
  Instruction Sort(Emitter& e, const Tensor& choices, int64_t first_expert, const Tensor& starts,
                   const Tensor& total);
  Routine Forward(Emitter& e, const Tensor& x, const Tensor& weights, Size size, const Tensor& y);
  Gradients Backward(Emitter& e, const Tensor& x, const Tensor& dy, const Tensor& dx,
                     const Tensor& dweights) const;

  // Passes that save no activations, and leave each sorted row's result in `results`, which has
  // room for all.
  Routine ForwardSorted(Emitter& e, const Tensor& x, const Tensor& weights, int64_t expected,
                        const Tensor& results);
  Routine BackwardSorted(Emitter& e, const Tensor& x, const Tensor& dy, const Tensor& results,
                         const Tensor& dweights);

 private:
  kernels::Experts forward_;
  Size size_{};
};

// Takes an MoE node's input through its experts, wherever those live, to its output, and back.
class TokenDispatcher {
 public:
  virtual ~TokenDispatcher() = default;

  virtual void Forward(Emitter& e, const Router& router) const = 0;
  // `dweights` takes the gradient of the router's weights.
  virtual void Backward(Emitter& e, const Tensor& dweights) const = 0;
};

// An op with a router and experts.
class Routed {
 public:
  virtual ~Routed() = default;

  virtual const RoutingOptions& routing() const = 0;
  virtual std::shared_ptr<const Op> With(
      std::shared_ptr<const TokenDispatcher> dispatcher) const = 0;
};

// The op with all experts on this rank. `index` counts the model's routers.
std::shared_ptr<const Op> NewMoeOp(const RoutingOptions& routing,
                                   std::optional<kernels::ClampedSwiGlu> clamped, int index);

}  // namespace lockstep
