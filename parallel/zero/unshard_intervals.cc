#include "parallel/zero/unshard_intervals.h"

#include <map>

namespace lockstep {

std::vector<UnshardInterval> FindUnshardIntervals(const State& state, Tensor Flat::*which,
                                                  bool reshard, Buffers& buffers,
                                                  Routine& routine) {
  struct Latest {
    const FlatBucket* bucket;
    int interval = -1;
    std::tuple<int, int, bool> occasion;
  };
  std::map<int, Latest> latest;     // by buffer
  std::map<bool, int64_t> largest;  // by FlatBucket::routed
  for (const FlatBucket& bucket : state.buckets) {
    latest[(bucket.whole.*which).buffer] = {&bucket};
    largest[bucket.routed] = std::max(largest[bucket.routed], (bucket.whole.*which).bytes());
  }
  const Role role = which == &Flat::weights ? Role::kGathered : Role::kReducing;

  std::vector<UnshardInterval> intervals;
  for (int at = 0; at < std::ssize(routine); ++at) {
    const Origin& origin = routine[at].origin;
    const std::tuple now = {origin.micro_batch, origin.layer, origin.phase == Phase::kForward};
    for (Operand& operand : routine[at].operands) {
      const auto found = latest.find(operand.tensor.buffer);
      if (found == latest.end()) continue;
      auto& [bucket, interval, occasion] = found->second;
      Tensor whole = bucket->whole.*which;
      const bool split = whole != bucket->kept.*which;
      const bool brief = split && reshard && !bucket->vectors;
      if (interval < 0 || (brief && now != occasion)) {
        // Buffers of one size take each other's place, and leave no gaps.
        if (split)
          whole.buffer = buffers.Add({role, brief ? largest[bucket->routed] : whole.bytes()});
        interval = static_cast<int>(intervals.size());
        intervals.push_back({bucket, whole, at});
      }
      occasion = now;
      intervals[interval].last = at;
      operand.tensor.buffer = intervals[interval].whole.buffer;
    }
  }
  for (const auto& [buffer, of_bucket] : latest) {
    if (of_bucket.interval >= 0) intervals[of_bucket.interval].is_final = true;
  }
  return intervals;
}

}  // namespace lockstep
