#include "compiler/pace.h"

#include <algorithm>
#include <vector>

#include "compiler/nominal_cost.h"

namespace lockstep {

std::optional<Pace> PaceOf(const Routine& passes, int64_t micro_batches, const Program& program,
                           const Job& job) {
  const Mesh& mesh = job.mesh;
  if (mesh.ranks() == mesh.data && mesh.expert_group() == 1) return std::nullopt;

  // The ranks of a stage have equally many GEMMs on weights, though not of equal sizes. So each
  // stands for an equal share of its layer.
  const auto ticks = [&program](const Instruction& i) {
    const auto is_parameter = [&](const Operand& o) {
      const Role role = program.buffers[o.tensor.buffer].role;
      return role != Role::kPassing && role != Role::kCounts && role != Role::kInputs;
    };
    return i.kernel && i.kernel->flops() > 0 && std::ranges::any_of(i.operands, is_parameter);
  };
  std::vector<double> tick(job.layer_flops.size());
  for (const Instruction& i : passes) {
    if (ticks(i)) ++tick[i.origin.layer];
  }
  const double tokens = static_cast<double>(micro_batches * job.micro_batch_tokens()) / mesh.tensor;
  for (size_t layer = 0; layer < tick.size(); ++layer)
    tick[layer] =
        job.layer_flops[layer] * tokens / (job.fp8() ? 2 : 1) / std::max(tick[layer], 1.0);

  // Data replicas with unequal shares of the experts would get unlike orders, which take longer to
  // check.
  const bool even = std::ranges::all_of(job.model.Sizes(Axis::kExpertFfn), [&](int64_t width) {
    return width % mesh.expert_tensor == 0;
  });
  return Pace{.progress = [=](const Instruction& i) { return ticks(i) ? tick[i.origin.layer] : 0; },
              .duration =
                  [&, even](const Instruction& i) {
                    const bool paced = even || i.group < Group::kExpertWeightShards;
                    return paced ? NominalCollectiveCost(i, program.buffers, job) : 0;
                  }};
}

}  // namespace lockstep
