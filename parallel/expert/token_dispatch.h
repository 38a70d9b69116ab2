#pragma once

#include "graph/chain.h"
#include "graph/emitter.h"
#include "graph/ops/routing.h"
#include "kernels/permute.h"

namespace lockstep {

// That a token chooses any of so many experts, if all are equally likely.
double ChanceOfAChoice(const RoutingOptions& routing, int64_t experts);

// One leg of the tokens' way to their experts: a row goes once to each member of a group that
// holds, or will pass it on to, any of its experts. Both sides have a part for each member with
// room for all rows, so no routing can overflow them, but only the rows in use travel.
class DispatchLeg {
 public:
  // Which members of the expert group got more rows than they saved.
  struct Overflow {
    Tensor totals;  // on the host, a row for each
    int64_t saved = 0;
  };

  // `counts` has room for twice the members, and `host_counts` will be its copy. `fill` is the
  // chance that a row goes to any one member.
  DispatchLeg(Emitter& e, Group group, const kernels::Destinations& to, const Tensor& choices,
              const Tensor& counts, const Tensor& host_counts, double fill, Chain& chain);

  // Of the rows that arrive.
  const Tensor& choices() const { return choices_; }

  // Replaces each tensor by the rows that arrive. With an `overflow`, the last tensor's rows go
  // only towards the members that it names.
  void Dispatch(Emitter& e, std::span<Tensor> tensors, const Overflow& overflow,
                Chain& chain) const;
  // Sends an answer back for each of those rows, and sums the answers to each original into `sums`.
  // `meanwhile` runs while they travel.
  void Combine(Emitter& e, std::span<const Tensor> answers, std::span<const Tensor> sums,
               const Routine& meanwhile, Chain& chain) const;

  // Room for a row like those of `like` for each that could arrive, or leave.
  Tensor Parts(Emitter& e, const Tensor& like) const {
    return e.PartlyFilled(e.Temporary(like.dtype, slots_.size(), like.cols), fill_);
  }

 private:
  Group group_;
  kernels::Destinations to_;
  double fill_;
  Tensor slots_;
  Tensor choices_;
  Tensor counts_;  // on the host: the rows sent to each member, then those received
};

}  // namespace lockstep
