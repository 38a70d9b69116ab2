#include "parallel/zero/fp8_weights.h"

#include <utility>

#include "kernels/elementwise.h"
#include "kernels/fp8.h"

namespace lockstep {

void CastWeights(const State& state,
                 const std::function<void(const FlatBucket&, const Trainable&)>& update,
                 Program& program, Routine& routine) {
  std::vector<FlatBucket::Scaled> all;
  std::vector<const FlatBucket*> buckets;
  for (const FlatBucket& bucket : state.buckets) {
    all.insert(all.end(), bucket.scaled.begin(), bucket.scaled.end());
    buckets.resize(all.size(), &bucket);
  }
  if (all.empty()) return;

  // A row for each rank that holds other parts of the parameters, and a column for each parameter.
  const ShardGroups zero = ShardGroups::Dense();
  const std::array holders = {Group::kTensor, zero.weights, zero.gradients, zero.optimizer};
  int64_t ranks = 1;
  for (const Group group : holders) ranks *= program.groups[group].size;
  const Tensor table = program.buffers.New(DType::kF32, ranks, std::ssize(all));
  Tensor own = table;
  Routine gathers;
  for (const Group group : holders) {
    const Tensor whole = std::exchange(own, program.groups.OwnPart(group, own));
    if (own != whole) gathers.push_back(Instruction::Of(Collective::kAllGather, group, own, whole));
  }

  routine.push_back(Instruction::Of(kernels::Zero{own}));
  for (int64_t i = 0; i < table.cols; ++i) {
    if (!all[i].own.masters) continue;
    if (update) update(*buckets[i], all[i].own);
    routine.push_back(Instruction::Of(kernels::ComputeAmax{all[i].own.masters, own.Cols(i, 1)}));
  }
  routine.insert(routine.end(), gathers.rbegin(), gathers.rend());
  for (int64_t i = 0; i < table.cols; ++i) {
    const auto& [amax, part] = all[i];
    routine.push_back(Instruction::Of(kernels::ComputeAmax{table.Cols(i, 1), amax}));
    if (part.masters)
      routine.push_back(Instruction::Of(kernels::Cast{part.masters, amax, part.weights}));
  }
}

}  // namespace lockstep
