#include "parallel/zero/weight_gathers.h"

#include <algorithm>
#include <utility>

#include "parallel/zero/unshard_intervals.h"

namespace lockstep {

namespace {

void Gather(const UnshardInterval& interval, const Program& program, Routine& routine) {
  const Group group = interval.bucket->zero().weights;
  Tensor own = interval.bucket->kept.weights;
  if (program.buffers.IsOffloaded(own)) {
    const Tensor stored = std::exchange(own, program.groups.OwnPart(group, interval.whole));
    routine.push_back(Instruction::Fetch(stored, own));
  }
  if (own != interval.whole)
    routine.push_back(Instruction::Of(Collective::kAllGather, group, own, interval.whole));
}

}  // namespace

void GatherWeights(bool reshard, int64_t prefetch, const State& state, Program& program,
                   Routine& routine) {
  const auto is_whole = [](const FlatBucket& bucket) {
    return bucket.whole.weights == bucket.kept.weights;
  };
  if (std::ranges::all_of(state.buckets, is_whole)) return;
  std::vector<UnshardInterval> intervals =
      FindUnshardIntervals(state, &Flat::weights, reshard, program.buffers, routine);
  std::erase_if(intervals, [&](const UnshardInterval& v) { return is_whole(*v.bucket); });
  // The vectors stay for the whole routine, and do not count as a step ahead.
  const auto layers =
      std::stable_partition(intervals.begin(), intervals.end(),
                            [](const UnshardInterval& v) { return v.bucket->vectors; });

  Routine edited;
  auto next = intervals.begin();
  for (int at = 0; at < std::ssize(routine); ++at) {
    for (; next != intervals.end() && (next - layers <= prefetch || next[-prefetch].first <= at);
         ++next) {
      Gather(*next, program, edited);
    }
    edited.push_back(std::move(routine[at]));
  }
  routine = std::move(edited);
}

}  // namespace lockstep
