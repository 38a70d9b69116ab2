#include "parallel/zero/unshard_intervals.h"

#include <algorithm>
#include <array>
#include <map>

namespace lockstep {

std::vector<UnshardInterval> FindUnshardIntervals(const State& state, Tensor Flat::*which,
                                                  bool reshard, Buffers& buffers,
                                                  Routine& routine) {
  struct Latest {
    const FlatBucket* bucket;
    // Interleaved passes may both use the bucket, so the forward one has an entry of its own.
    std::array<int, 2> intervals = {-1, -1};
    std::array<Occasion, 2> occasions;
  };
  std::map<int, Latest> latest;                      // by buffer
  std::map<std::pair<bool, bool>, int64_t> largest;  // by whether buckets are routed, and fixed
  for (const FlatBucket& bucket : state.buckets) {
    latest[(bucket.whole.*which).buffer] = {&bucket};
    int64_t& most = largest[{bucket.routed, bucket.fixed}];
    most = std::max(most, (bucket.whole.*which).bytes());
  }
  const Role role = which == &Flat::weights ? Role::kGathered : Role::kReducing;

  std::vector<UnshardInterval> intervals;
  for (int at = 0; at < std::ssize(routine); ++at) {
    const Origin& origin = routine[at].origin;
    const Occasion now = OccasionOf(routine[at]);
    for (Operand& operand : routine[at].operands) {
      const auto found = latest.find(operand.tensor.buffer);
      if (found == latest.end()) continue;
      const FlatBucket* bucket = found->second.bucket;
      Tensor whole = bucket->whole.*which;
      const bool split = whole != bucket->kept.*which;
      const bool brief = split && reshard && !bucket->vectors;
      const int entry = brief && origin.phase == Phase::kForward ? 1 : 0;
      int& interval = found->second.intervals[entry];
      Occasion& occasion = found->second.occasions[entry];
      if (interval < 0 || (brief && now != occasion)) {
        // Buffers of one size take each other's place, and leave no gaps.
        if (split)
          whole.buffer =
              buffers.Add({role, brief ? largest[{bucket->routed, bucket->fixed}] : whole.bytes()});
        interval = static_cast<int>(intervals.size());
        intervals.push_back({bucket, whole, at});
      }
      occasion = now;
      intervals[interval].last = at;
      operand.tensor.buffer = intervals[interval].whole.buffer;
    }
  }
  for (const auto& [buffer, of_bucket] : latest) {
    if (const int last = std::ranges::max(of_bucket.intervals); last >= 0)
      intervals[last].is_final = true;
  }
  return intervals;
}

}  // namespace lockstep
