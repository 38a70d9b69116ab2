#include "parallel/zero/weight_gathers.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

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
  if (own != interval.whole) routine.push_back(Instruction::AllGather(group, own, interval.whole));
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
  // The vectors stay for the whole routine, and come first. A layer's other buckets go together.
  const auto first_layer =
      std::stable_partition(intervals.begin(), intervals.end(),
                            [](const UnshardInterval& v) { return v.bucket->vectors; });
  std::multimap<int, const UnshardInterval*> gathers;  // by the position that they precede
  std::map<Occasion, int> due;
  std::vector<int> starts;  // of the layers' passes
  for (auto v = intervals.begin(); v != intervals.end(); ++v) {
    int position = 0;
    if (v >= first_layer) {
      const auto [entry, is_new] = due.try_emplace(OccasionOf(routine[v->first]));
      if (is_new) starts.push_back(v->first);
      if (is_new && std::ssize(starts) > prefetch) entry->second = starts.end()[-1 - prefetch];
      position = entry->second;
    }
    gathers.emplace(position, &*v);
  }

  Routine edited;
  edited.reserve(routine.size() * 9 / 8);
  for (int at = 0; at < std::ssize(routine); ++at) {
    while (const auto gather = gathers.extract(at)) Gather(*gather.mapped(), program, edited);
    edited.push_back(std::move(routine[at]));
  }
  routine = std::move(edited);
}

}  // namespace lockstep
