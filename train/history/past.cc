#include "train/history/past.h"

#include <algorithm>
#include <filesystem>

#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_dir.h"
#include "core/io/file.h"
#include "model/hf/pretrained.h"
#include "train/history/migration.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A rollback to a checkpoint's step came after it was saved, and so only the run's folder knows it.
void TakeUpRollback(const RunHistory& recorded, RunHistory& history) {
  const int64_t step = history.now.step;
  const auto rollback =
      std::find_if(recorded.stages.rbegin(), recorded.stages.rend(),
                   [&](const Stage& s) { return s.step == step && s.cause == Stage::kRollback; });
  if (rollback == recorded.stages.rend()) return;
  history.files = recorded.files;
  history.stages = {recorded.stages.begin(), rollback.base()};
  history.now.cursors = *rollback->cursors;
}

StatusOr<RunHistory> OwnPast(const Candidates& candidates, const std::string& folder,
                             const Manifest& manifest, const Job& job) {
  const std::optional<RunHistory>& recorded = candidates.recorded;
  LS_ASSIGN(RunHistory history,
            manifest.history.empty()
                ? MigrateHistory(manifest, ExpandHome(job.settings.run.dir), job)
                : RunHistory::Parse(manifest.history, folder));
  TakeUpRollback(recorded ? *recorded : RunHistory(history), history);
  // A bad id may have ended the run after this checkpoint.
  for (size_t i = 0; recorded && i < std::min(recorded->files.size(), history.files.size()); ++i) {
    const KnownFile& file = recorded->files[i];
    if (file.ends == 0 && file.path == history.files[i].path) history.files[i] = file;
  }
  const SaveMarks marks = recorded ? recorded->saves : history.saves;
  const int64_t step = history.now.step;
  history.saves = {step, std::min(marks.usable, step), std::min(marks.sound, step)};
  return history;
}

StatusOr<RunHistory> BranchPast(const std::string& folder, const Manifest& manifest,
                                const Job& job) {
  const Settings& s = job.settings;
  if (s.checkpoint.with_optimizer && manifest.progress.step >= s.run.steps) {
    return BadInput(
        "checkpoint.from is at step ", manifest.progress.step, ", so ",
        s.run.tokens ? Cat("run.tokens=", *s.run.tokens) : Cat("run.steps=", s.run.steps),
        " leaves nothing to do; raise it, or set checkpoint.with_optimizer=false");
  }
  RunHistory history;
  if (!manifest.history.empty()) {
    LS_ASSIGN(history, RunHistory::Parse(manifest.history, folder));
  } else if (s.checkpoint.with_optimizer) {
    LS_ASSIGN(history, MigrateHistory(manifest, "", job));
  } else {
    LS_ASSIGN(const Settings then, ParseSavedSettings(manifest, folder));
    history.origin.longest_sequence = then.data.seq_len;
  }
  history.origin = {.from = s.checkpoint.from,
                    .checkpoint = fs::absolute(folder).lexically_normal(),
                    .checkpoint_id = CheckpointId(folder),
                    .longest_sequence = history.LongestSequence()};
  history.saves = {};
  return s.checkpoint.with_optimizer ? history : RunHistory{.origin = history.origin};
}

// Where a branch's source is now.
StatusOr<std::string> FindSource(const RunOrigin& origin) {
  for (const std::string& from : {origin.from, origin.checkpoint}) {
    if (const auto folder = FindSourceAt(from, origin)) return *folder;
  }
  return BadInput(
      "the run branched from ", origin.checkpoint,
      ", which is gone, and has no checkpoint of its own; put that back, or set another "
      "run.dir to branch anew");
}

}  // namespace

// A source may have moved, and a run that was named for its newest checkpoint may have newer ones.
std::optional<std::string> FindSourceAt(const std::string& from, const RunOrigin& origin) {
  const fs::path path = ExpandHome(from);
  const fs::path name = fs::path(origin.checkpoint).filename();
  for (const fs::path& place : {path, path / name, path / "checkpoints" / name}) {
    const StatusOr<std::string> folder = FindCheckpoint(place);
    if (folder.ok() && CheckpointId(*folder) == origin.checkpoint_id) return *folder;
  }
  return std::nullopt;
}

StatusOr<Candidates> FindCandidates(const Settings& settings) {
  const std::string dir = ExpandHome(settings.run.dir);
  const CheckpointDir checkpoints(dir);
  Candidates candidates;
  if (dir.empty() && settings.checkpoint.from.empty()) return candidates;
  LS_ASSIGN(candidates.recorded, RunHistory::Read(dir));
  LS_ASSIGN(const auto steps, checkpoints.Steps());
  for (const int64_t step : steps) candidates.folders.push_back(checkpoints.PathOf(step));
  candidates.own = !steps.empty();
  if (candidates.own) return candidates;

  const std::optional<RunHistory>& recorded = candidates.recorded;
  LS_ASSIGN(const auto aside, checkpoints.Damaged());
  if (!aside.empty()) {
    return Damaged("the run has no checkpoint but the damaged ", Join(aside),
                   "; to start afresh, set another run.dir");
  }
  if (recorded ? recorded->saves.last > 0 : MetricsRecordASave(dir)) {
    return BadInput("the run in ", settings.run.dir, " has saved checkpoints, but ", dir,
                    "/checkpoints now holds none; put them back, or to start afresh, set another "
                    "run.dir");
  }
  const std::string& from = settings.checkpoint.from;
  if (from.empty()) return candidates;
  const bool remembered =
      recorded && recorded->origin.from == from && !recorded->origin.checkpoint.empty();
  const StatusOr<std::string> source =
      remembered ? FindSource(recorded->origin) : FindCheckpoint(from);
  LS_TRY(Within("checkpoint.from", source.status()));
  candidates.folders = {*source};
  return candidates;
}

std::optional<std::pair<std::string, Manifest>> FirstReadable(const Candidates& candidates) {
  for (const std::string& folder : candidates.folders) {
    StatusOr<Manifest> manifest = Checkpoint::ReadManifest(folder);
    if (manifest.ok()) return std::pair(folder, *std::move(manifest));
  }
  return std::nullopt;
}

ModelFiles FilesOfStartingPoint(const Settings& settings) {
  auto first = FirstReadable(FindCandidates(settings).value_or(Candidates()));
  return first ? std::move(first->second.files) : ModelFiles();
}

StatusOr<RunHistory> PastOf(const Candidates& candidates, const std::string& folder,
                            const Manifest* manifest, const Job& job) {
  if (candidates.own) return OwnPast(candidates, folder, *manifest, job);
  LS_ASSIGN(RunHistory history,
            manifest != nullptr ? BranchPast(folder, *manifest, job) : RunHistory());
  LS_ASSIGN(history.origin.weights, FingerprintOfWeights(job.model.folder));
  return history;
}

}  // namespace lockstep
