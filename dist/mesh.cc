#include "dist/mesh.h"

#include <numeric>

namespace lockstep {

int Mesh::StageRanksWithin(int ranks_per_node) const {
  const int data_stride = ranks() / data;
  if (ranks_per_node % data_stride == 0) return ranks_per_node / data_stride * context * tensor;
  return std::gcd(context * tensor, ranks_per_node);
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
  const int stage_stride = context * tensor;
  const int data_stride = pipeline * stage_stride;
  const Membership in_context = along(context, tensor);
  const Membership in_pipeline = along(pipeline, stage_stride);

  // Like `along`, among a stage's ranks, where `stride` counts only those ranks.
  const auto in_stage = [&](int size, int stride) {
    const auto offset = [&](int i) { return i / stage_stride * data_stride + i % stage_stride; };
    const int own = DataIndex(rank) * stage_stride + rank % stage_stride;
    const int index = own / stride % size;
    return Membership{rank - offset(own) + offset(own - index * stride), index, size};
  };

  Groups groups;
  const auto shard = [&](const ShardGroups& g, const Shards& parts, int copies, int stride) {
    groups[g.weights] = in_stage(parts.weights, stride);
    groups[g.gradients] = in_stage(parts.gradients / parts.weights, stride * parts.weights);
    groups[g.optimizer] = in_stage(parts.optimizer / parts.gradients, stride * parts.gradients);
    groups[g.replicas] = in_stage(copies / parts.optimizer, stride * parts.optimizer);
  };
  shard(ShardGroups::Dense(), shards, replicas(), tensor);
  shard(ShardGroups::Experts(), expert_shards, expert_replicas(), expert_group());
  groups[Group::kExpertsWithin] = in_stage(experts_within, 1);
  groups[Group::kExpertsAcross] = in_stage(expert_group() / experts_within, experts_within);
  groups[Group::kStage] = in_stage(ranks() / pipeline, 1);
  groups[Group::kWorld] = along(ranks(), 1);
  groups[Group::kTensor] = along(tensor, 1);
  groups[Group::kKeyValue] = along(kv_copies, 1);
  groups[Group::kContext] = in_context;
  groups[Group::kPipeline] = in_pipeline;
  groups[Group::kEnds] = {rank, 0, 1};
  if (pipeline > 1 && (in_pipeline.index == 0 || in_pipeline.index == pipeline - 1)) {
    groups[Group::kEnds] = {in_pipeline.leader, in_pipeline.index == 0 ? 0 : 1, 2};
  }
  return groups;
}

}  // namespace lockstep
