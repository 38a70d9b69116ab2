#pragma once

#include <optional>

#include "compiler/job.h"
#include "graph/program.h"
#include "parallel/zero/grad_reduce.h"

namespace lockstep {

// The nominal times by which a routine's last sums of gradients are issued. Absent if it has no
// other communication for them to hold up. The arguments must outlive the result.
std::optional<Pace> PaceOf(const Routine& passes, int64_t micro_batches, const Program& program,
                           const Job& job);

}  // namespace lockstep
