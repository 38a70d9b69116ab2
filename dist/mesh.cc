#include "dist/mesh.h"

namespace lockstep {

Groups Mesh::GroupsOf(int rank) const {
  // The `size` ranks that lie `stride` apart and hold `rank`.
  const auto along = [rank](int size, int stride) {
    const int index = rank / stride % size;
    return Membership{rank - index * stride, index, size};
  };
  const int stage_stride = context * tensor;
  const Membership in_data = along(data, pipeline * stage_stride);
  const Membership in_context = along(context, tensor);
  const Membership in_pipeline = along(pipeline, stage_stride);

  Groups groups;
  groups[Group::kWorld] = along(ranks(), 1);
  groups[Group::kReplicas] = {in_data.leader - in_context.index * tensor,
                              in_data.index * context + in_context.index, data * context};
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
