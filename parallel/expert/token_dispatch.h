#pragma once

#include "graph/chain.h"
#include "graph/emitter.h"
#include "kernels/permute.h"

namespace lockstep {

// One leg of the tokens' way to their experts: a row goes once to each member of a group that
// holds, or will pass it on to, any of its experts. Both sides have a part for each member with
// room for all rows, so no routing can overflow them, but only the rows in use travel.
class DispatchLeg {
 public:
  // `counts` has room for twice the members, and `host_counts` will be its copy. `fill` is the
  // chance that a row goes to any one member.
  DispatchLeg(Emitter& e, Group group, const kernels::Destinations& to, const Tensor& choices,
              const Tensor& counts, const Tensor& host_counts, double fill, Chain& chain);

  // Of the rows that arrive.
  const Tensor& choices() const { return choices_; }

  // Replaces each tensor by the rows that arrive.
  void Dispatch(Emitter& e, std::span<Tensor> tensors, Chain& chain) const;
  // Sends an answer back for each of those rows, and sums the answers to each original into `sums`.
  void Combine(Emitter& e, std::span<const Tensor> answers, std::span<const Tensor> sums,
               Chain& chain) const;

  // Room for a row like those of `like` for each that could arrive, or leave.
  Tensor Parts(Emitter& e, const Tensor& like) const {
    return e.PartlyFilled(e.Temporary(like.dtype, slots_.size(), like.cols), fill_);
  }

 private:
  Group group_;
  double fill_;
  Tensor slots_;
  Tensor choices_;
  Tensor sent_;  // on the host: rows by member
  Tensor received_;
};

}  // namespace lockstep
