#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

// One data rank's whole sequences for one step.
struct Batch {
  int64_t first_sample = 0;      // the first sequence's index in the run
  std::vector<int32_t> ids;      // [sequences, seq_len]
  std::vector<int32_t> targets;  // the same shape; negative where there is no loss
  // The same shape, if documents are masked: where in its sequence the next one starts.
  std::vector<int32_t> ends;
};

}  // namespace lockstep
