#include "train/start.h"

#include "checkpoint/restore.h"
#include "core/log.h"
#include "train/agreement.h"
#include "train/auto_config.h"
#include "train/history/past.h"

namespace lockstep {

StatusOr<Start> StartJob(const Settings& settings, const World& launched) {
  LS_TRY(CheckSameCommand(settings, launched));
  LS_ASSIGN(Model model, launched.Agree(ResolveModel(settings.model)));
  KeepSavedRouting([&] { return FilesOfStartingPoint(settings); }, launched, model);
  LS_ASSIGN(Cluster cluster, Cluster::Join(settings, launched));
  LS_ASSIGN(const Job job, ChooseJob(settings, model, cluster));
  if (job.fp8()) {
    LS_TRY(launched.Agree(
        cluster.device->HasFp8()
            ? OkStatus()
            : BadInput("run.precision=fp8 needs compute capability 8.9 or later, which ",
                       cluster.device->name(), " does not have; use bf16")));
  }
  if (launched.is_root() && cluster.ranks_per_node % job.mesh.tensor != 0) {
    Log(Cat("warning: parallel.tensor=", job.mesh.tensor,
            " crosses nodes, which is slow; sizes that divide ", cluster.ranks_per_node,
            " do not"));
  }
  return Start{std::move(cluster), job};
}

}  // namespace lockstep
