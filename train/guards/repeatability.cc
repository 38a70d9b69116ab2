#include "train/guards/repeatability.h"

#include <optional>

#include "core/device/cpu/host.h"
#include "train/guards/replay_checksums.h"

namespace lockstep {

Status CheckRepeatability(Trainer& trainer, const World& world) {
  Executor& executor = trainer.executor();
  trainer.DrawWeights(trainer.job().settings.run.seed);
  const std::optional<ReplayChecksums::Mark> mark =
      ReplayChecksums::Disagreement(trainer, RandomTokens(trainer.job(), world.rank()));
  executor.Clear();
  executor.TakeTraffic();

  const char* key =
      trainer.job().settings.run.reproducible ? "run.reproducible" : "run.deterministic";
  // A rank whose first difference came from outside may only have passed it on.
  for (const bool received : {false, true}) {
    Status status;
    if (mark && mark->received == received) {
      status = BadInput(key, "=true cannot be kept on ", executor.stream().device().name(),
                        ": rank ", world.rank(), " on ", cpu::HostName(),
                        received ? " received two different inputs for "
                                 : " got two results from the same inputs in ",
                        mark->kernel->Describe(), "; set ", key, "=false, or ",
                        received ? "fix NCCL_ALGO and NCCL_PROTO"
                                 : "try other versions of the libraries, or run.precision=fp32");
    }
    LS_TRY(world.Agree(status));
  }
  return OkStatus();
}

}  // namespace lockstep
