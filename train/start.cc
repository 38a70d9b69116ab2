#include "train/start.h"

#include <absl/strings/str_split.h>

#include "checkpoint/restore.h"
#include "config/phases.h"
#include "config/read_settings.h"
#include "core/bytes.h"
#include "core/log.h"
#include "dist/topology/host_checks.h"
#include "plan/overlap.h"
#include "plan/search.h"
#include "train/agreement.h"
#include "train/history/past.h"

namespace lockstep {
namespace {

double LeastFreeGib(const Cluster& cluster) {
  const Device& device = *cluster.device;
  const int sharers = device.kind() == DeviceKind::kCpu ? cluster.world.Host().size() : 1;
  return static_cast<double>(cluster.world.Min(device.FreeBytes() / sharers)) / kGib;
}

StatusOr<ClusterSpec> SpecOf(const Cluster& cluster, const std::string& name) {
  const Device& device = *cluster.device;
  StatusOr<ClusterSpec> spec = FindCluster(name.empty() ? "local" : name);
  if (absl::IsNotFound(spec.status()) || (spec.ok() && spec->kind != device.kind()))
    spec = NominalCluster(device, cluster.ranks_per_node);
  LS_TRY(cluster.world.Agree(spec.status()));
  spec->memory_gib = LeastFreeGib(cluster);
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

// Hosts may have measured `local` apart, so all take the root's choice.
void AgreeOnOverlap(const ClusterSpec& spec, bool room, const World& world, Job& job) {
  if (world.is_root()) ChooseOverlap(spec, room, job);
  const std::string bytes = world.Broadcast(PackValue(job.overlap));
  std::string_view unread = bytes;
  job.overlap = UnpackValue<Overlap>(unread);
}

// Whether the job fits on all ranks. Each finds the recomputation that it needs, and its stage
// takes the most among its ranks.
bool FitOnAll(const ClusterSpec& spec, const World& world, Job& job) {
  const Fabric fabric(job, spec);
  std::ranges::fill(job.recompute_steps, 0);
  const Program program = CompileToFit(job, world.rank(), fabric, spec);
  const int own = job.mesh.StageOf(world.rank());
  for (int stage = 0; stage < job.mesh.pipeline; ++stage)
    job.recompute_steps[stage] = world.Max(stage == own ? job.recompute_steps[own] : 0);
  return !world.Any(!Footprint::Of(program, job, fabric, spec).Fits(job.settings, spec.memory_gib));
}

// Connects the job's groups, and puts the memory that they leave in the place of their prices.
Status ConnectAndMeasure(const Cluster& cluster, const Job& job, Connections& connections,
                         ClusterSpec& spec) {
  const World& world = cluster.world;
  Job brief = job;  // which has the same messages, and compiles sooner
  brief.settings.data.global_batch = brief.mesh.data * brief.settings.data.micro_batch;
  LS_TRY(connections.Connect(Compile(brief, world.rank()).program, world));
  spec.memory_gib = LeastFreeGib(cluster);
  spec.group_gib = spec.within.peer_gib = spec.between.peer_gib = 0;
  return OkStatus();
}

// Resolves the job on these ranks, with what was `auto` decided by the cluster's figures and the
// memory that is free. If that takes connections, it makes them where `connections` points, unless
// that is null. Collective.
StatusOr<Job> ChooseJob(Settings settings, const Model& model, const Cluster& cluster,
                        std::shared_ptr<Connections>* connections) {
  const World& world = cluster.world;
  const Hardware hardware = {cluster.device->target(), world.size(), cluster.ranks_per_node};
  if (settings.parallel.automatic) {
    LS_ASSIGN(const ClusterSpec spec, SpecOf(cluster, settings.plan.cluster));
    LS_ASSIGN(settings, WithBestLayout(settings, model, hardware, spec, world));
    settings.memory.recompute = Recompute::kAuto;  // less may be free than the search took to be
  }
  LS_ASSIGN(Job job, world.Agree(ResolveJob(settings, model, hardware)));
  const bool recomputes_to_fit = settings.memory.recompute == Recompute::kAuto;
  if (!recomputes_to_fit && settings.memory.offload.empty() && !HasOverlapChoice(job)) return job;

  LS_ASSIGN(ClusterSpec spec, SpecOf(cluster, settings.plan.cluster));
  ChooseUpdatePlace(spec, job);
  UpdatePlace& place = job.settings.memory.update_on;
  place = static_cast<UpdatePlace>(world.Max(static_cast<int>(place)));
  AgreeOnOverlap(spec, /*room=*/true, world, job);
  const bool may_unpair = job.overlap.passes && settings.parallel.overlap_passes == Toggle::kAuto;
  if (!recomputes_to_fit && !may_unpair) return job;

  if (connections != nullptr) {
    *connections = std::make_shared<Connections>(*cluster.device);
    LS_TRY(ConnectAndMeasure(cluster, job, **connections, spec));
  }
  if (!FitOnAll(spec, world, job) && may_unpair) {
    AgreeOnOverlap(spec, /*room=*/false, world, job);
    FitOnAll(spec, world, job);
  }
  return job;
}

Status CheckPhase(const Settings& settings, const Model& model, const Cluster& cluster) {
  LS_ASSIGN(const Job job, ChooseJob(settings, model, cluster, nullptr));
  const int64_t bytes = cluster.world.Max(Compile(job, cluster.world.rank()).program.arena_bytes);
  const auto free = static_cast<int64_t>(LeastFreeGib(cluster) * kGib);
  if (bytes <= free) return OkStatus();
  return BadInput("a rank needs ", HumanBytes(bytes), ", and ", HumanBytes(free),
                  " are free; give the phase a smaller data.micro_batch, or set "
                  "memory.recompute=auto or parallel.auto");
}

}  // namespace

StatusOr<Start> StartJob(const Settings& settings, const World& launched, bool connects) {
  LS_TRY(CheckSameCommand(settings, launched));
  LS_ASSIGN(Model model, launched.Agree(ResolveModel(settings.model)));
  KeepSavedRouting([&] { return FilesOfStartingPoint(settings); }, launched, model);
  LS_ASSIGN(Cluster joined, Cluster::Join(settings, launched));
  for (const Status& own : CheckHost(launched, joined.device->kind())) {
    const Status first = launched.Agree(own);
    if (!first.ok() && launched.is_root()) Log(Cat("warning: ", first.message()));
  }
  Start start = {std::move(joined)};
  LS_ASSIGN(start.job,
            ChooseJob(settings, model, start.cluster, connects ? &start.connections : nullptr));
  const auto& [cluster, job, connections] = start;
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
  return start;
}

Status CheckLaterPhases(const Settings& asked, const Start& start) {
  return CheckEachLaterPhase(
      asked, start.job.settings.data.global_batch,
      [&](const Settings& phase) { return CheckPhase(phase, start.job.model, start.cluster); });
}

}  // namespace lockstep
