#include "train/start.h"

#include <absl/strings/str_split.h>

#include "checkpoint/restore.h"
#include "config/read_settings.h"
#include "core/log.h"
#include "dist/topology/host_checks.h"
#include "plan/search.h"
#include "train/agreement.h"
#include "train/history/past.h"

namespace lockstep {
namespace {

StatusOr<ClusterSpec> SpecOf(const Cluster& cluster, const std::string& name) {
  const Device& device = *cluster.device;
  StatusOr<ClusterSpec> spec = FindCluster(name.empty() ? "local" : name);
  if (absl::IsNotFound(spec.status()) || (spec.ok() && spec->kind != device.kind()))
    spec = NominalCluster(device, cluster.ranks_per_node);
  LS_TRY(cluster.world.Agree(spec.status()));
  const int sharers = device.kind() == DeviceKind::kCpu ? cluster.world.Host().size() : 1;
  const int64_t least_free = cluster.world.Min(device.FreeBytes() / sharers);
  spec->memory_gib = static_cast<double>(least_free) / kGib;
  if (spec->fp8_tflops == 0) spec->fp8_tflops = spec->bf16_tflops;
  return spec;
}

StatusOr<Settings> WithBestLayout(const Settings& settings, const Model& model,
                                  const Hardware& hardware, const ClusterSpec& spec,
                                  const World& world) {
  LS_ASSIGN(const std::string words, world.FromRoot([&]() -> StatusOr<std::string> {
    LS_ASSIGN(const auto plans, SearchLayouts(settings, model, hardware, spec));
    const std::vector<std::string> overrides = OverridesOf(plans[0], settings);
    Print(Cat("chosen  ", Join(overrides, " ")));
    return Join(overrides, "\n");
  }));
  return WithOverrides(settings, absl::StrSplit(words, '\n'));
}

// Each rank finds the recomputation that it needs, and its stage takes the most among its ranks.
void FitRecomputation(const ClusterSpec& spec, const World& world, Job& job) {
  CompileToFit(job, world.rank(), Fabric(job, spec), spec);
  const int own = job.mesh.StageOf(world.rank());
  for (int stage = 0; stage < job.mesh.pipeline; ++stage)
    job.recompute_steps[stage] = world.Max(stage == own ? job.recompute_steps[own] : 0);
}

// The job on these ranks, with what was `auto` decided by the cluster's figures and the memory that
// is free. Collective.
StatusOr<Job> ChooseJob(const Settings& settings, const Model& model, const Cluster& cluster) {
  const World& world = cluster.world;
  const Hardware hardware = {cluster.device->target(), world.size(), cluster.ranks_per_node};
  if (!settings.parallel.automatic && settings.memory.recompute != Recompute::kAuto &&
      settings.memory.offload.empty())
    return world.Agree(ResolveJob(settings, model, hardware));

  LS_ASSIGN(const ClusterSpec spec, SpecOf(cluster, settings.plan.cluster));
  LS_ASSIGN(const Settings chosen, settings.parallel.automatic
                                       ? WithBestLayout(settings, model, hardware, spec, world)
                                       : settings);
  LS_ASSIGN(Job job, world.Agree(ResolveJob(chosen, model, hardware)));
  ChooseUpdatePlace(spec, job);
  UpdatePlace& place = job.settings.memory.update_on;  // hosts may have measured `local` apart
  place = static_cast<UpdatePlace>(world.Max(static_cast<int>(place)));
  if (chosen.memory.recompute == Recompute::kAuto) FitRecomputation(spec, world, job);
  return job;
}

}  // namespace

StatusOr<Start> StartJob(const Settings& settings, const World& launched) {
  LS_TRY(CheckSameCommand(settings, launched));
  LS_ASSIGN(Model model, launched.Agree(ResolveModel(settings.model)));
  KeepSavedRouting([&] { return FilesOfStartingPoint(settings); }, launched, model);
  LS_ASSIGN(Cluster cluster, Cluster::Join(settings, launched));
  for (const Status& own : CheckHost(launched, cluster.device->kind())) {
    const Status first = launched.Agree(own);
    if (!first.ok() && launched.is_root()) Log(Cat("warning: ", first.message()));
  }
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
