#include "parallel/expert/token_dispatch.h"

namespace lockstep {

DispatchLeg::DispatchLeg(Emitter& e, Group group, const kernels::Destinations& to,
                         const Tensor& choices, const Tensor& counts, const Tensor& host_counts,
                         double fill, Chain& chain)
    : group_(group),
      fill_(fill),
      slots_(e.Temporary(DType::kI32, choices.rows, counts.rows / 2)),
      choices_(Parts(e, choices)),
      sent_(host_counts.Part(0, 2)),
      received_(host_counts.Part(1, 2)) {
  const Tensor leaving = e.Temporary(choices.dtype, slots_.size(), choices.cols);  // travels whole
  chain.push_back(
      Instruction::Of(kernels::AddressRows{choices, slots_, leaving, counts.Part(0, 2), to}));
  chain.push_back(
      Instruction::Of(Collective::kAllToAll, group, counts.Part(0, 2), counts.Part(1, 2)));
  chain.push_back(Instruction::Of(Collective::kAllToAll, group, leaving, choices_));
}

void DispatchLeg::Dispatch(Emitter& e, std::span<Tensor> tensors, Chain& chain) const {
  for (Tensor& tensor : tensors) {
    const Tensor leaving = Parts(e, tensor);
    chain.push_back(Instruction::Of(kernels::SpreadRows{tensor, slots_, leaving}));
    tensor = leaving;
  }
  for (Tensor& tensor : tensors) {
    const Tensor arriving = Parts(e, tensor);
    chain.push_back(Instruction::Uneven(group_, tensor, arriving, sent_, received_));
    tensor = arriving;
  }
}

void DispatchLeg::Combine(Emitter& e, std::span<const Tensor> answers, std::span<const Tensor> sums,
                          Chain& chain) const {
  std::vector<Tensor> returned;
  for (const Tensor& answer : answers) {
    chain.push_back(Instruction::Uneven(group_, answer, returned.emplace_back(Parts(e, answer)),
                                        received_, sent_));
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    chain.push_back(Instruction::Of(kernels::CollectRows{returned[i], slots_, sums[i]}));
  }
}

}  // namespace lockstep
