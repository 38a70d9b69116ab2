#include "parallel/zero/update.h"

#include "compiler/passes/fuse.h"
#include "core/hash.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/tally.h"
#include "parallel/zero/fp8_weights.h"

namespace lockstep {
namespace {

constexpr int64_t kElementsOfAStreamedRun = 1 << 24;

// Adds the squares of the gradients that this rank counts to their tensors' totals, in as few runs
// as can be. What lies between two rects is padding, whose gradient is zero.
template <class TotalOf>
void SumSquares(const State& state, const TotalOf& total_of, Routine& routine) {
  std::vector<kernels::Sum> sums;
  bool open = false;
  for (const ShardRect& rect : state.rects) {
    const Tensor& gradients = rect.state.gradients;
    const Tensor total = total_of(state.tensors[rect.tensor]);
    if (rect.counted() && open && sums.back().x.buffer == gradients.buffer &&
        sums.back().total == total) {
      sums.back().x.rows = (gradients.end() - sums.back().x.offset) / SizeOf(gradients.dtype);
    } else if (rect.counted()) {
      sums.push_back({gradients, total, /*squares=*/true});
    }
    open = rect.counted();
  }
  for (const kernels::Sum& sum : sums) routine.push_back(Instruction::Of(sum));
}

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
  const int64_t size = bucket.own.masters.rows;
  const bool away =
      buffers.IsOffloaded(bucket.own.exp_avg) || buffers.IsOffloaded(bucket.own.weights);
  const int64_t length = away ? kElementsOfAStreamedRun : size;
  std::vector<Trainable> runs;
  for (int64_t first = 0; first < size; first += length)
    runs.push_back(bucket.own.Rows(first, std::min(length, size - first)));
  return runs;
}

// For an optimizer that must know where in the model each element is.
void StepRects(const Job& job, const State& state, const RectsOfRank& rects_of, Program& program,
               Routine& routine) {
  const OptimizerSettings& settings = job.settings.optimizer;
  const auto of_matrices = NewMatrixOptimizer(settings, program.io, job.dtype());
  for (const ShardRect& rect : state.rects) {
    if (rect.bucket < 0) continue;
    const LogicalTensor& tensor = state.tensors[rect.tensor];
    const kernels::LogicalPlace place = {Hash("moments of " + tensor.name, job.settings.run.seed),
                                         rect.first_row * tensor.cols + rect.first_col, rect.cols,
                                         tensor.cols};
    routine.push_back(of_matrices && rect.matrix_rows > 0
                          ? of_matrices->Direct(rect.state, place)
                          : AdamWStep(settings, program.io, rect.state,
                                      /*decays=*/!state.buckets[rect.bucket].vectors, place));
  }
  if (!of_matrices) return;
  ShapeWholeMatrices(*of_matrices, job.mesh, state, rects_of, program, routine);
  for (const ShardRect& rect : state.rects) {
    if (rect.matrix_rows > 0)
      routine.push_back(
          of_matrices->Apply(rect.state, rect.matrix_rows, state.tensors[rect.tensor].cols));
  }
}

}  // namespace

void SumTotals(const Job& job, const StepIo& io, Routine& routine) {
  if (job.mesh.ranks() == 1) return;
  routine.push_back(Instruction::Of(Collective::kAllReduce, Group::kWorld, io.totals, io.totals));
}

Routine NormRoutine(const Job& job, const State& state, const StepIo& io) {
  Routine routine;
  SumSquares(
      state, [&](const LogicalTensor&) { return io.gradient_squares(); }, routine);
  // A pass of its own, so that asking for these changes no bit of the norm.
  const auto of_layer = [&](const LogicalTensor& t) { return io.layer_squares().Rows(t.layer, 1); };
  if (io.layers > 0) SumSquares(state, of_layer, routine);
  SumTotals(job, io, routine);
  return routine;
}

Routine UpdateRoutine(const Job& job, const State& state, const RectsOfRank& rects_of,
                      Program& program) {
  const StepIo& io = program.io;
  const OptimizerSettings& optimizer = job.settings.optimizer;
  Routine routine;
  const auto step = [&](const Trainable& own, bool decays = true) {
    return AdamWStep(optimizer, io, own, decays);
  };
  const bool by_rect =
      optimizer.name != OptimizerName::kAdamW || optimizer.moments != Moments::kFp32;
  if (by_rect) StepRects(job, state, rects_of, program, routine);
  CastWeights(state, by_rect ? nullptr : std::function<Instruction(const Trainable&)>(step),
              program, routine);
  for (const FlatBucket& bucket : state.buckets) {
    if (!by_rect && bucket.scaled.empty()) {
      for (const Trainable& run : RunsOf(bucket, program.buffers))
        routine.push_back(step(run, /*decays=*/!bucket.vectors));
    }
    ShareWeights(bucket, program.groups, routine);
  }
  for (const auto& [router, values] : state.biases) {
    const auto rate = static_cast<float>(job.model.routing.bias_rate);
    routine.push_back(Instruction::Of(kernels::Rebalance{io.loads(router), values, rate}));
  }
  Fuse(routine);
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
