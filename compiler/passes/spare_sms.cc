#include "compiler/passes/spare_sms.h"

#include <algorithm>
#include <vector>

#include "compiler/nominal_cost.h"
#include "compiler/passes/ordering.h"

namespace lockstep {

// On an H100, spare SMs gained 4% on the 70B and 235B recipes, which are above this share, and
// nothing on the 405B.
bool NeedsSpareSms(const Routine& routine, const Buffers& buffers, const Job& job) {
  constexpr double kLeastShare = 0.2;
  // cuBLAS chooses its algorithms by the SMs that it may use.
  if (job.device() != DeviceKind::kCuda || job.settings.run.reproducible) return false;
  std::vector<double> clock = {0};  // of the kernels, before each instruction
  for (const Instruction& i : routine)
    clock.push_back(clock.back() + (i.communicates() ? 0 : NominalKernelCost(i, buffers, job)));
  const std::vector<int> completions = Completions(routine);
  double beside = 0;
  for (size_t at = 0; at < routine.size(); ++at) {
    if (!routine[at].meets_others()) continue;
    beside += std::min(NominalCollectiveCost(routine[at], buffers, job),
                       clock[completions[at]] - clock[at]);
  }
  return beside > kLeastShare * clock.back();
}

}  // namespace lockstep
