#include "parallel/zero/update.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/hash.h"
#include "kernels/elementwise.h"
#include "kernels/fp8.h"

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

// Makes this rank's part of all FP8 weights from their masters. An amax covers the whole of a
// parameter, however the ranks split it. If `update` is given, it comes first, for each run of
// masters.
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

// Extends `run` over `next`, if the two lie end to end and one kernel can update both.
bool Extend(ShardRect& run, const ShardRect& next, const State& state) {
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
  if (!both.masters || both.masters.rows > kElementsOfAStreamedRun ||
      std::ranges::count(both.slots, Tensor{}) > 0)
    return false;
  run.state = both;
  return true;
}

// Updates, in runs of rects, the buckets that one kernel cannot.
void StepRects(const State& state, const Mesh& mesh, const StageRects& stage, uint64_t seed,
               Program& program, Routine& routine) {
  std::vector<ShardRect> runs;
  for (const ShardRect& rect : state.rects) {
    if (rect.bucket < 0 || state.buckets[rect.bucket].policy) continue;
    if (runs.empty() || !Extend(runs.back(), rect, state)) runs.push_back(rect);
  }
  Routine applications;
  for (const ShardRect& rect : runs) {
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
  TransformWholeMatrices(mesh, state, stage, program, routine);
  routine.insert(routine.end(), applications.begin(), applications.end());
}

}  // namespace

Routine UpdateRoutine(const State& state, const Mesh& mesh, const StageRects& stage, uint64_t seed,
                      Program& program) {
  Routine routine;
  const auto step = [&](const FlatBucket& bucket, const Trainable& run) {
    if (!bucket.policy) return;
    routine.push_back(
        bucket.policy->optimizer->Step(run, {program.io, bucket.policy->weight_decay}));
  };
  StepRects(state, mesh, stage, seed, program, routine);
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
