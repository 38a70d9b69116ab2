#pragma once

#include <string>

#include "parallel/job.h"

namespace lockstep {

// One job at the user's layout, and on one rank.
struct Trial {
  Job spread;
  Job single;
  std::string changes;  // from what the user asked for, as key=value words
};

// Cuts the batch to a few micro-batches, and then makes the job smaller until the root can hold
// both of the trial's jobs in `free_bytes`, which `sharers` ranks draw on. The layout stays as it
// is.
StatusOr<Trial> ShrinkToFit(const Job& job, int64_t free_bytes, int sharers);

}  // namespace lockstep
