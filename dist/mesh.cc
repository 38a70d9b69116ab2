#include "dist/mesh.h"

#include <numeric>

namespace lockstep {

int Mesh::ReplicasWithin(int ranks_per_node) const {
  const int data_stride = ranks() / data;
  if (ranks_per_node % data_stride == 0) return ranks_per_node / data_stride * context;
  return ranks_per_node % tensor == 0 ? std::gcd(context, ranks_per_node / tensor) : 1;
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

  // The same among the data and context ranks, where `stride` counts only those.
  const auto among_replicas = [&](int size, int stride) {
    const auto offset = [&](int i) { return i / context * data_stride + i % context * tensor; };
    const int own = DataIndex(rank) * context + in_context.index;
    const int index = own / stride % size;
    return Membership{rank - offset(own) + offset(own - index * stride), index, size};
  };

  Groups groups;
  groups[Group::kWorld] = along(ranks(), 1);
  groups[Group::kWeightShards] = among_replicas(shards.weights, 1);
  groups[Group::kGradientShards] =
      among_replicas(shards.gradients / shards.weights, shards.weights);
  groups[Group::kOptimizerShards] =
      among_replicas(shards.optimizer / shards.gradients, shards.gradients);
  groups[Group::kReplicas] = among_replicas(replicas() / shards.optimizer, shards.optimizer);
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
