#include "parallel/zero/update.h"

#include <algorithm>
#include <utility>

#include "core/hash.h"
#include "kernels/elementwise.h"
#include "parallel/zero/fp8_weights.h"

namespace lockstep {
namespace {

// Fills a bucket's weights from the parts that the ranks have updated.
void ShareWeights(const FlatBucket& bucket, const Groups& groups, Routine& routine) {
  const Tensor of_gradients = groups.OwnPart(bucket.zero().gradients, bucket.kept.weights);
  for (const auto& [group, parts] : {std::pair{bucket.zero().optimizer, of_gradients},
                                     {bucket.zero().gradients, bucket.kept.weights}}) {
    if (groups[group].size == 1) continue;
    routine.push_back(Instruction::AllGather(group, groups.OwnPart(group, parts), parts));
  }
}

// Extends `run` over `next`, if the two lie end to end and one kernel can update both.
bool Extend(ShardRect& run, const ShardRect& next, const State& state, const Buffers& buffers) {
  const Policy& policy = state.policies[run.tensor];
  if (policy != state.policies[next.tensor] || !policy.optimizer->spans_tensors() ||
      run.matrix_rows != next.matrix_rows ||
      state.tensors[run.tensor].cols != state.tensors[next.tensor].cols)
    return false;
  Trainable both = {run.state.weights.StackedOn(next.state.weights),
                    run.state.gradients.StackedOn(next.state.gradients),
                    run.state.masters.StackedOn(next.state.masters), run.state.slots};
  for (size_t i = 0; i < both.slots.size(); ++i)
    both.slots[i] = both.slots[i].StackedOn(next.state.slots[i]);
  if (!both.masters || std::ranges::count(both.slots, Tensor{}) > 0 ||
      state.buckets[run.bucket].RunsOf(both, buffers).size() > 1)
    return false;
  run.state = both;
  return true;
}

// Updates, in runs of rects, the buckets that one kernel cannot.
void StepRects(const State& state, const Mesh& mesh, const StageRects& stage, Program& program,
               Routine& routine) {
  std::vector<ShardRect> runs;
  for (const ShardRect& rect : state.rects) {
    if (!rect.state.gradients || state.buckets[rect.bucket].policy) continue;
    if (runs.empty() || !Extend(runs.back(), rect, state, program.buffers)) runs.push_back(rect);
  }
  Routine applications;
  for (const ShardRect& rect : runs) {
    const LogicalTensor& tensor = state.tensors[rect.tensor];
    const Policy& policy = state.policies[rect.tensor];
    const UpdateInputs in = {
        program.io,
        policy.step,
        {Hash("moments of " + tensor.name, stage.seed),
         rect.first_row * tensor.cols + rect.first_col, rect.cols, tensor.cols}};
    routine.push_back(policy.optimizer->Step(rect.state, in));
    if (const WholeMatrixSteps* steps = policy.optimizer->whole_matrix())
      applications.push_back(steps->Apply(rect.state, in, rect.matrix_rows, tensor.cols));
  }
  TransformWholeMatrices(mesh, state, stage, program, routine);
  routine.insert(routine.end(), applications.begin(), applications.end());
}

}  // namespace

Routine UpdateRoutine(const State& state, const Mesh& mesh, const StageRects& stage,
                      const Routine& corrections, Program& program) {
  Routine routine;
  const auto step = [&](const FlatBucket& bucket, const Trainable& run) {
    if (!bucket.policy) return;
    routine.push_back(bucket.policy->optimizer->Step(run, {program.io, bucket.policy->step}));
  };
  StepRects(state, mesh, stage, program, routine);
  routine.insert(routine.end(), corrections.begin(), corrections.end());
  CastWeights(state, step, program, routine);
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.frozen) continue;
    for (const Trainable& run : bucket.RunsOf(bucket.own, program.buffers)) {
      if (bucket.scaled.empty()) step(bucket, run);
    }
    ShareWeights(bucket, program.groups, routine);
  }
  for (const auto& [values, rule] : state.untrained) {
    if (rule) routine.push_back(rule(values, program.io));
  }
  return routine;
}

Routine RefreshWeightsRoutine(const State& state, Program& program) {
  Routine routine;
  CastWeights(state, nullptr, program, routine);
  for (const FlatBucket& bucket : state.buckets) {
    for (const Trainable& run : bucket.RunsOf(bucket.own, program.buffers)) {
      if (run.narrow_weights())
        routine.push_back(Instruction::Of(kernels::Copy{run.masters, run.weights}));
    }
    ShareWeights(bucket, program.groups, routine);
  }
  return routine;
}

}  // namespace lockstep
