#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

// The id of the places that packed documents leave free, at the end of a sequence.
inline constexpr int32_t kPaddingId = -1;

// One data rank's whole sequences for one step.
struct Batch {
  int64_t first_sample = 0;      // the first sequence's index in the run
  std::vector<int32_t> ids;      // [sequences, seq_len]
  std::vector<int32_t> targets;  // [sequences, seq_len]; negative where there is no loss
  // With masked documents, [sequences, seq_len]: where in its sequence the next document starts.
  std::vector<int32_t> ends;
};

}  // namespace lockstep
