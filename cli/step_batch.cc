#include "cli/step_batch.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_dir.h"
#include "cli/saved_settings.h"
#include "config/phases.h"
#include "config/read_settings.h"
#include "core/io/file.h"
#include "data/file_layout.h"
#include "data/inspect.h"
#include "data/ledger.h"
#include "train/history/inherit.h"
#include "train/history/migration.h"
#include "train/inputs.h"

namespace lockstep {
namespace {

// The latest position before `step` whose cursors the history records.
Position PositionBefore(const RunHistory& history, int64_t step) {
  if (history.now.step < step) return history.now;
  Position at;
  for (const Stage& stage : history.stages) {
    if (stage.step < step && stage.cursors) at = {.step = stage.step, .cursors = *stage.cursors};
  }
  return at;
}

// Moves on to the run's last checkpoint before `step`, if that is later: to replay packed steps,
// their documents must be found again.
void SkipToCheckpoint(const std::string& run_dir, int64_t step, Position& at) {
  const CheckpointDir checkpoints(run_dir);
  for (const int64_t saved : checkpoints.Steps().value_or(std::vector<int64_t>())) {
    if (saved >= step || saved <= at.step) continue;
    const StatusOr<Manifest> manifest = Checkpoint::ReadManifest(checkpoints.PathOf(saved));
    if (!manifest.ok()) continue;
    if (const auto then = RunHistory::Parse(manifest->history, ""); then.ok()) at = then->now;
  }
}

// Names the sources' files as the run knew them: a glob may match others now, and files may move.
Status NameFilesAsKnown(const RunHistory& history, const Cursors& cursors,
                        std::vector<Source>& sources) {
  if (sources.size() != cursors.active.size())
    return BadInput(
        "the run's history does not tell which files this step read; if it came before a branch, "
        "inspect the run that it branched from");
  for (size_t i = 0; Source & source : sources) {
    source.paths.clear();
    const Cursor& cursor = cursors.all[cursors.active[i++]];
    for (const PlacedFile& placed : FileLayout::Expand(cursor.layout, history.files).files)
      source.paths.push_back(history.files[placed.file].path);
  }
  return OkStatus();
}

// Opens the job's data, and moves the position's cursors over to it.
StatusOr<Loader> LoaderAt(const Job& job, RunHistory& history, Position& at) {
  // The order of samples depends on no layout, so one rank will do.
  LS_ASSIGN(Loader loader, OpenLoader(job, /*training=*/true));
  LS_ASSIGN(Admission admission, Admit(loader.blend(), nullptr, history.files));
  const bool own_names = !job.settings.Gives("data.train");
  for (size_t i = 0; own_names && i < at.cursors.active.size(); ++i)
    admission.sources[i].name = at.cursors.all[at.cursors.active[i]].source;
  Adopt(admission.sources, history.files, at.cursors);
  loader.Follow(at.cursors, history.files);
  return loader;
}

// The job's settings are those of the step after `at`.
StatusOr<std::string> Replay(Job job, RunHistory history, Position at, int64_t step, bool json) {
  if (job.settings.data.global_batch == 0)
    return BadInput("--step needs data.global_batch, or the folder of a run that has started");
  job.settings.run = {.steps = step, .seed = job.settings.run.seed, .outset = {at.step}};
  LS_ASSIGN(const std::vector<Stretch> stretches, StretchesOf(job.settings));
  for (auto stretch = stretches.begin();; ++stretch) {
    job.settings = stretch->settings;
    const DataSettings& data = job.settings.data;
    LS_ASSIGN(Loader loader, LoaderAt(job, history, at));
    while (at.step < std::min(stretch->last, step - 1))
      LS_TRY(loader.Skip(at.cursors, data.BatchAt(++at.step)));
    if (stretch->last == step) return InspectBatch(loader, at.cursors, data.BatchAt(step), json);
  }
}

}  // namespace

StatusOr<std::string> InspectStep(const Words& words, int64_t step, bool json) {
  Words read = words;
  const bool names_run = IsFolder(ExpandHome(words[0]));
  if (names_run) read[0] = ExpandHome(words[0]) + "/settings.toml";
  LS_ASSIGN(const Settings asked, ReadRunSettings(read));
  Job job;
  LS_ASSIGN(job.settings, WithOverrides(asked, InheritedSettings(asked)));
  LS_ASSIGN(job.model, ResolveModel(job.settings.model));
  const std::string dir = ExpandHome(asked.run.dir);
  LS_ASSIGN(std::optional<RunHistory> history, RunHistory::Read(dir));
  if (!history) {
    LS_ASSIGN(history, MigrateHistory(dir, job));
  } else if (names_run || step <= history->now.step) {
    // Such a step had the run's settings of the time, whatever a file says now.
    LS_ASSIGN(Settings then, history->SettingsOf(step));
    LS_TRY(NameFilesAsKnown(*history, PositionBefore(*history, step).cursors, then.data.train));
    then.given.clear();
    std::erase_if(then.phases,
                  [&](const RecipePhase& p) { return p.from_step <= history->now.step; });
    LS_ASSIGN(
        job.settings,
        WithOverrides(then, {words.begin() + (names_run ? 1 : std::ssize(words)), words.end()}));
  }
  Position at = PositionBefore(*history, step);
  if (step <= history->now.step && job.settings.data.pack == Packing::kDocuments)
    SkipToCheckpoint(dir, step, at);
  job.settings = InPhaseOf(job.settings, at.step + 1);
  // A length that is given for a past step is the one that the step had, unknown to Lockstep 0.1.
  const int64_t length = job.settings.data.seq_len;
  if (names_run && step <= history->now.step && job.settings.Gives("data.seq_len")) {
    for (Cursor& cursor : at.cursors.all) {
      if (!cursor.packs && std::exchange(cursor.seq_len, length) != length)
        cursor.turn = CeilDiv(cursor.tokens, length);
    }
  }
  return Replay(job, *history, std::move(at), step, json);
}

}  // namespace lockstep
