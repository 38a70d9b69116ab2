#include "train/resume.h"

#include "checkpoint/restore.h"
#include "checkpoint/shelf.h"
#include "core/file.h"
#include "core/log.h"

namespace lockstep {
namespace {

// Muon leaves no second moments, and keeps its first at another rate.
Status CheckSameOptimizer(const Checkpoint& checkpoint, const Settings& settings) {
  const bool was_muon =
      checkpoint.manifest().settings.find("\nname = \"muon\"\n") != std::string::npos;
  if (was_muon == (settings.optimizer.name == OptimizerName::kMuon)) return OkStatus();
  return BadInput(
      "optimizer.name was ", was_muon ? "muon" : "adamw", " in ", checkpoint.folder(),
      "; to change it, branch with checkpoint.from and checkpoint.with_optimizer=false");
}

StatusOr<Beginning> Load(const std::string& folder, bool is_branch, Trainer& trainer,
                         const World& world) {
  const bool with_optimizer = !is_branch || trainer.job().settings.checkpoint.with_optimizer;
  LS_ASSIGN(Checkpoint checkpoint, Checkpoint::Open(folder, world));
  LS_TRY(CheckSameModel(checkpoint, trainer.job().model, is_branch));
  if (with_optimizer) LS_TRY(CheckSameOptimizer(checkpoint, trainer.job().settings));
  LS_TRY(trainer.Restore(checkpoint, with_optimizer));
  return Beginning{with_optimizer ? checkpoint.manifest().progress : Progress(), !is_branch,
                   "weights of " + folder};
}

StatusOr<std::string> Initialize(Trainer& trainer) {
  LS_TRY(trainer.Initialize());
  return trainer.pretrained() ? "its own weights" : "random weights";
}

// Newest first.
StatusOr<std::vector<int64_t>> OwnSteps(const Shelf& shelf, const World& world) {
  LS_ASSIGN(const std::string list, world.FromRoot([&]() -> StatusOr<std::string> {
    LS_ASSIGN(const auto steps, shelf.Steps());
    LS_ASSIGN(const auto aside, shelf.Damaged());
    if (!steps.empty() || aside.empty()) return Join(steps, " ");
    return Damaged("the run has no checkpoint but the damaged ", Join(aside),
                   "; to start afresh, set another run.dir");
  }));
  std::vector<int64_t> steps;
  std::istringstream words(list);
  for (int64_t step = 0; words >> step;) steps.push_back(step);
  return steps;
}

// Nothing is renamed unless a whole checkpoint is found.
StatusOr<Beginning> Resume(const Shelf& shelf, const std::vector<int64_t>& steps, Trainer& trainer,
                           const World& world) {
  std::vector<std::string> faults;
  for (const int64_t step : steps) {
    StatusOr<Beginning> beginning = Load(shelf.PathOf(step), /*is_branch=*/false, trainer, world);
    if (absl::IsDataLoss(beginning.status())) {
      faults.emplace_back(beginning.status().message());
      continue;
    }
    LS_TRY(beginning.status());
    LS_TRY(world.OnRoot([&] {
      for (size_t i = 0; i < faults.size(); ++i) {
        LS_ASSIGN(const std::string aside, shelf.SetAside(steps[i]));
        Log(Cat("warning: ", faults[i], "; that checkpoint is set aside as ", aside));
      }
      return OkStatus();
    }));
    return beginning;
  }
  return Damaged("no checkpoint of the run is whole: ", Join(faults, "; "),
                 "; to start afresh, set another run.dir");
}

}  // namespace

StatusOr<Beginning> Begin(Trainer& trainer, const World& world) {
  const Settings& s = trainer.job().settings;
  const Shelf shelf(ExpandHome(s.run.dir));
  LS_ASSIGN(const auto steps, OwnSteps(shelf, world));
  if (!steps.empty()) return Resume(shelf, steps, trainer, world);
  if (!s.checkpoint.from.empty()) {
    const auto folder = world.FromRoot([&] { return FindCheckpoint(s.checkpoint.from); });
    LS_TRY(Within("checkpoint.from", folder.status()));
    LS_ASSIGN(Beginning branch, Load(*folder, /*is_branch=*/true, trainer, world));
    if (branch.progress.step < s.run.steps) return branch;
    return BadInput("checkpoint.from is at step ", branch.progress.step,
                    ", so run.steps=", s.run.steps,
                    " leaves nothing to do; raise it, or set checkpoint.with_optimizer=false");
  }
  LS_ASSIGN(const std::string weights, Initialize(trainer));
  return Beginning{.weights = weights};
}

StatusOr<std::string> LoadWeights(Trainer& trainer, const World& world) {
  const Settings& s = trainer.job().settings;
  const Shelf shelf(ExpandHome(s.run.dir));
  LS_ASSIGN(const auto steps, OwnSteps(shelf, world));
  if (steps.empty() && s.checkpoint.from.empty()) return Initialize(trainer);
  const std::string path = steps.empty() ? s.checkpoint.from : shelf.PathOf(steps[0]);
  LS_ASSIGN(const std::string folder, world.FromRoot([&] { return FindCheckpoint(path); }));
  LS_ASSIGN(Checkpoint checkpoint, Checkpoint::Open(folder, world));
  LS_TRY(CheckSameModel(checkpoint, trainer.job().model, /*is_branch=*/true));
  LS_TRY(trainer.Restore(checkpoint, /*with_optimizer=*/false));
  return "weights of " + folder;
}

}  // namespace lockstep
