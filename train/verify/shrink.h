#pragma once

#include <optional>
#include <string>

#include "compiler/job.h"

namespace lockstep {

// The jobs that `verify` compares.
struct Trial {
  Job spread;                 // at the user's layout, in fp32
  Job single;                 // on one rank, in fp32
  std::optional<Job> narrow;  // as `spread`, in the user's precision if that is lower
  int64_t most_batches = 48;  // for `narrow`; fewer can show only larger faults
  std::string changes;        // from what the user asked for, as key=value words
};

// Cuts the batch to a few micro-batches, and then makes the job smaller until the root can hold
// `spread` beside either other job in `free_bytes`, which `sharers` ranks draw on. The layout stays
// as it is.
StatusOr<Trial> ShrinkToFit(const Job& job, int64_t free_bytes, int sharers);

}  // namespace lockstep
