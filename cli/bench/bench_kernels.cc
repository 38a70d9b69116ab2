#include "cli/bench/bench.h"
#include "cli/bench/kernel_sample.h"
#include "core/log.h"
#include "train/start.h"

namespace lockstep {

Status BenchKernels(const Settings& settings, int repeats, const World& launched) {
  LS_ASSIGN(const Start start, StartJob(KernelSample::SettingsLike(settings), launched));
  const auto& [cluster, job] = start;
  LS_ASSIGN(const KernelSample sample,
            KernelSample::Take(job, *cluster.device, cluster.world, repeats));
  if (cluster.world.is_root()) {
    Print(Cat(repeats, " steps of ", job.model.blocks, " blocks and ", job.micro_batch_tokens(),
              " tokens on ", cluster.device->name()));
    Print(sample.profile->Table());
  }
  return OkStatus();
}

}  // namespace lockstep
