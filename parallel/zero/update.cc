#include "parallel/zero/update.h"

#include <algorithm>

#include "core/hash.h"
#include "kernels/elementwise.h"
#include "parallel/zero/fp8_weights.h"

namespace lockstep {
namespace {

constexpr int64_t kElementsOfAStreamedRun = 1 << 24;

// Fills a bucket's weights from the parts that the ranks have updated.
void ShareWeights(const FlatBucket& bucket, const Groups& groups, Routine& routine) {
  const Tensor of_gradients = groups.OwnPart(bucket.zero().gradients, bucket.kept.weights);
  for (const auto& [group, parts] : {std::pair{bucket.zero().optimizer, of_gradients},
                                     {bucket.zero().gradients, bucket.kept.weights}}) {
    if (groups[group].size == 1) continue;
    routine.push_back(
        Instruction::Of(Collective::kAllGather, group, groups.OwnPart(group, parts), parts));
  }
}

// State that is offloaded passes through the device in runs, which overlap.
std::vector<Trainable> RunsOf(const FlatBucket& bucket, const Buffers& buffers) {
  const auto is_away = [&](const Tensor& tensor) { return buffers.IsOffloaded(tensor); };
  const int64_t size = bucket.own.masters.rows;
  const bool away = std::ranges::any_of(bucket.slots, is_away) || is_away(bucket.own.masters) ||
                    is_away(bucket.own.weights);
  const int64_t length = away ? kElementsOfAStreamedRun : size;
  std::vector<Trainable> runs;
  for (int64_t first = 0; first < size; first += length)
    runs.push_back(bucket.own.Rows(first, std::min(length, size - first)));
  return runs;
}

// Updates, rect by rect, the buckets that one kernel cannot.
void StepRects(const State& state, const Mesh& mesh, const RectsOfRank& rects_of, uint64_t seed,
               Program& program, Routine& routine) {
  Routine applications;
  for (const ShardRect& rect : state.rects) {
    if (rect.bucket < 0 || state.buckets[rect.bucket].policy) continue;
    const LogicalTensor& tensor = state.tensors[rect.tensor];
    const Policy& policy = state.policies[rect.tensor];
    const UpdateInputs in = {
        program.io,
        policy.weight_decay,
        {Hash("moments of " + tensor.name, seed), rect.first_row * tensor.cols + rect.first_col,
         rect.cols, tensor.cols}};
    routine.push_back(policy.optimizer->Step(rect.state, in));
    if (const WholeMatrixSteps* steps = policy.optimizer->whole_matrix())
      applications.push_back(steps->Apply(rect.state, in, rect.matrix_rows, tensor.cols));
  }
  TransformWholeMatrices(mesh, state, rects_of, program, routine);
  routine.insert(routine.end(), applications.begin(), applications.end());
}

}  // namespace

Routine UpdateRoutine(const State& state, const Mesh& mesh, const RectsOfRank& rects_of,
                      uint64_t seed, Program& program) {
  Routine routine;
  const auto step = [&](const FlatBucket& bucket, const Trainable& run) {
    if (!bucket.policy) return;
    routine.push_back(
        bucket.policy->optimizer->Step(run, {program.io, bucket.policy->weight_decay}));
  };
  StepRects(state, mesh, rects_of, seed, program, routine);
  CastWeights(state, step, program, routine);
  for (const FlatBucket& bucket : state.buckets) {
    for (const Trainable& run : RunsOf(bucket, program.buffers)) {
      if (bucket.scaled.empty()) step(bucket, run);
    }
    ShareWeights(bucket, program.groups, routine);
  }
  for (const auto& [values, rule] : state.untrained) routine.push_back(rule(values, program.io));
  return routine;
}

Routine RefreshWeightsRoutine(const State& state, Program& program) {
  Routine routine;
  CastWeights(state, nullptr, program, routine);
  for (const FlatBucket& bucket : state.buckets) {
    for (const Trainable& run : RunsOf(bucket, program.buffers)) {
      if (run.narrow_weights())
        routine.push_back(Instruction::Of(kernels::Copy{run.masters, run.weights}));
    }
    ShareWeights(bucket, program.groups, routine);
  }
  return routine;
}

}  // namespace lockstep
