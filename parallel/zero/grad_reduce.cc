#include "parallel/zero/grad_reduce.h"

#include <map>
#include <utility>

#include "kernels/elementwise.h"

namespace lockstep {
namespace {

// Adds the squares of the gradients that this rank counts to their tensors' totals, in as few runs
// as can be. What lies between two rects is padding, whose gradient is zero.
template <class TotalOf>
void AddSquares(GradientReducer& reducer, const State& state, const TotalOf& total_of,
                Routine& routine) {
  struct Run {
    Tensor gradients;
    Tensor total;
  };
  std::vector<Run> runs;
  bool open = false;
  for (const ShardRect& rect : state.rects) {
    const Tensor& gradients = rect.state.gradients;
    const Tensor total = total_of(state.tensors[rect.tensor]);
    const bool counted = gradients && rect.counted();
    if (counted && open && runs.back().gradients.buffer == gradients.buffer &&
        runs.back().total == total) {
      Tensor& run = runs.back().gradients;
      run.rows = (gradients.end() - run.offset) / SizeOf(gradients.dtype);
    } else if (counted) {
      runs.push_back({gradients, total});
    }
    open = counted;
  }
  for (const Run& run : runs) routine.push_back(reducer.AddSquares(run.gradients, run.total));
}

}  // namespace

void ReduceGradients(GradientReducer& reducer, const State& state, bool reshard, Program& program,
                     Routine& routine) {
  // Only the first tensor rank adds a row-parallel linear's bias, so the ranks' last uses of the
  // vectors may differ. A last use that they share keeps their collectives in one order.
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.vectors && program.groups[Group::kTensor].size > 1)
      routine.push_back(Instruction::Of(kernels::Release{bucket.whole.gradients}));
  }
  std::multimap<int, Instruction> openings;  // by the position that they precede
  std::multimap<int, Chain> chains;          // by the position that they follow
  for (const UnshardInterval& interval :
       FindUnshardIntervals(state, &Flat::gradients, reshard, program.buffers, routine)) {
    openings.emplace(interval.first, reducer.Open(interval));
    chains.emplace(interval.last, reducer.Reduce(interval));
  }

  Routine edited;
  for (const FlatBucket& bucket : state.buckets) reducer.BeginStep(bucket, edited);
  std::vector<Chain> open;
  const auto advance = [&] {
    for (Chain& chain : open) IssueStretch(chain, edited);
    std::erase_if(open, [](const Chain& chain) { return chain.empty(); });
  };
  for (int at = 0; at < std::ssize(routine); ++at) {
    while (auto opening = openings.extract(at)) edited.push_back(opening.mapped());
    edited.push_back(std::move(routine[at]));
    if (!chains.contains(at)) continue;
    while (auto chain = chains.extract(at)) open.push_back(std::move(chain.mapped()));
    advance();
  }
  while (!open.empty()) advance();
  for (const FlatBucket& bucket : state.buckets) reducer.EndStep(bucket, edited);
  routine = std::move(edited);
}

void AddGradientSquares(GradientReducer& reducer, const State& state, const StepIo& io,
                        Routine& routine) {
  const Tensor all = io.metric(kGradientSquaresMetric);
  AddSquares(
      reducer, state, [&](const LogicalTensor&) { return all; }, routine);
  // The layers' norms take a pass of their own, so that asking for them changes no bit of the norm.
  if (const Tensor layers = io.metric(kLayerSquaresMetric)) {
    AddSquares(
        reducer, state, [&](const LogicalTensor& t) { return layers.Rows(t.layer, 1); }, routine);
  }
}

}  // namespace lockstep
