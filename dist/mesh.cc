#include "dist/mesh.h"

#include <numeric>

namespace lockstep {

int Mesh::StageRanksWithin(int ranks_per_node) const {
  return std::gcd(stage_ranks(), ranks_per_node);
}

int Mesh::ReplicasWithin(int ranks_per_node) const {
  const int within = StageRanksWithin(ranks_per_node);
  return within % tensor == 0 ? within / tensor : 1;
}

Groups Mesh::GroupsOf(int rank) const {
  // The `size` ranks that lie `stride` apart and hold `rank`.
  const auto along = [rank](int size, int stride) {
    const int index = rank / stride % size;
    return Membership{rank - index * stride, index, size};
  };
  const Membership in_pipeline = along(pipeline, stage_ranks());

  Groups groups;
  const auto shard = [&](const ShardGroups& g, const Shards& parts, int copies, int stride) {
    groups[g.weights] = along(parts.weights, stride);
    groups[g.gradients] = along(parts.gradients / parts.weights, stride * parts.weights);
    groups[g.optimizer] = along(parts.optimizer / parts.gradients, stride * parts.gradients);
    groups[g.replicas] = along(copies / parts.optimizer, stride * parts.optimizer);
  };
  shard(ShardGroups::Dense(), shards, replicas(), tensor);
  shard(ShardGroups::Experts(), expert_shards, expert_replicas(), expert_group());
  groups[Group::kExpertsWithin] = along(experts_within, 1);
  groups[Group::kExpertsAcross] = along(expert_group() / experts_within, experts_within);
  groups[Group::kExpertTensor] = along(expert_tensor, 1);
  groups[Group::kStage] = along(stage_ranks(), 1);
  groups[Group::kWorld] = along(ranks(), 1);
  groups[Group::kTensor] = along(tensor, 1);
  groups[Group::kKeyValue] = along(kv_copies, 1);
  groups[Group::kContext] = along(context, tensor);
  groups[Group::kPipeline] = in_pipeline;
  groups[Group::kEnds] = {rank, 0, 1};
  if (pipeline > 1 && (in_pipeline.index == 0 || in_pipeline.index == pipeline - 1)) {
    groups[Group::kEnds] = {in_pipeline.leader, in_pipeline.index == 0 ? 0 : 1, 2};
  }
  return groups;
}

}  // namespace lockstep
