#include "parallel/expert/token_dispatch.h"

#include <algorithm>

#include "kernels/experts.h"

namespace lockstep {

double ChanceOfAChoice(const RoutingOptions& routing, int64_t experts) {
  double none = 1;
  for (int64_t left = routing.experts; left > routing.experts - routing.top_k; --left)
    none *= static_cast<double>(std::max<int64_t>(left - experts, 0)) / static_cast<double>(left);
  return 1 - none;
}

DispatchLeg::DispatchLeg(Emitter& e, Group group, const kernels::Destinations& to,
                         const Tensor& choices, const Tensor& counts, const Tensor& host_counts,
                         double fill, Chain& chain)
    : group_(group),
      to_(to),
      fill_(fill),
      slots_(e.Temporary(DType::kI32, choices.rows, counts.rows / 2)),
      choices_(Parts(e, choices)),
      counts_(host_counts) {
  const Tensor leaving = e.Temporary(choices.dtype, slots_.size(), choices.cols);  // travels whole
  chain.push_back(
      Instruction::Of(kernels::AddressRows{choices, slots_, leaving, counts.Part(0, 2), to}));
  chain.push_back(
      Instruction::Of(Collective::kAllToAll, group, counts.Part(0, 2), counts.Part(1, 2)));
  chain.push_back(Instruction::Of(Collective::kAllToAll, group, leaving, choices_));
}

void DispatchLeg::Dispatch(Emitter& e, std::span<Tensor> tensors, const Overflow& overflow,
                           Chain& chain) const {
  Instruction all_to_all = Instruction::Uneven(group_);
  for (Tensor& tensor : tensors) {
    const Tensor leaving = Parts(e, tensor);
    Tensor counts = counts_;
    if (overflow.totals && &tensor == &tensors.back()) {
      counts = e.Temporary(DType::kI32, counts.rows, 1, Role::kCounts);
      chain.push_back(Instruction::Of(kernels::SpreadForOverflow{
          tensor, slots_, overflow.totals, counts_, e.PartlyFilled(leaving, 0), counts, to_,
          e.options().groups[group_].index, overflow.saved}));
    } else {
      chain.push_back(Instruction::Of(kernels::SpreadRows{tensor, slots_, leaving}));
    }
    tensor = e.TemporaryLike(leaving);
    all_to_all.Carry(leaving, tensor, counts.Part(0, 2), counts.Part(1, 2));
  }
  chain.push_back(all_to_all);
}

void DispatchLeg::Combine(Emitter& e, std::span<const Tensor> answers, std::span<const Tensor> sums,
                          const Routine& meanwhile, Chain& chain) const {
  Instruction all_to_all = Instruction::Uneven(group_);
  std::vector<Tensor> returned;
  for (const Tensor& answer : answers) {
    all_to_all.Carry(answer, returned.emplace_back(Parts(e, answer)), counts_.Part(1, 2),
                     counts_.Part(0, 2));
  }
  chain.push_back(all_to_all);
  chain.insert(chain.end(), meanwhile.begin(), meanwhile.end());
  for (size_t i = 0; i < sums.size(); ++i) {
    chain.push_back(Instruction::Of(kernels::CollectRows{returned[i], slots_, sums[i]}));
  }
}

}  // namespace lockstep
