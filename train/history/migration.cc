#include "train/history/migration.h"

#include <algorithm>
#include <numeric>

#include "checkpoint/checkpoint_dir.h"
#include "core/json.h"
#include "data/ledger.h"
#include "model/hf/pretrained.h"
#include "train/history/old_sources.h"
#include "train/inputs.h"
#include "train/metrics/metrics_file.h"

namespace lockstep {
namespace {

// A cursor at the start of each of these sources.
Status AddCursors(const Job& then, const OldSources& read, const std::vector<size_t>& chosen,
                  RunHistory& history) {
  std::vector<Source> sources;
  sources.reserve(chosen.size());
  for (const size_t i : chosen) sources.push_back(read.sources[i]);
  LS_ASSIGN(const Blend blend, OpenBlend(then, sources));
  std::vector<KnownFile> files;
  LS_ASSIGN(const Admission admission, Admit(blend, nullptr, files));
  Cursors cursors;
  Adopt(admission.sources, files, cursors);
  for (size_t i = 0; i < chosen.size(); ++i) {
    cursors.all[i].source = read.names[chosen[i]];
    cursors.all[i].seed = admission.sources[i].seed;
  }
  cursors.active.resize(std::ranges::lower_bound(chosen, read.in_blend) - chosen.begin());
  history.files = std::move(files);
  history.now.cursors = std::move(cursors);
  return OkStatus();
}

// Of sources that shared a file, which is now refused, only the first keeps its place.
void AddAllCursors(const Job& then, const OldSources& read, RunHistory& history) {
  std::vector<size_t> chosen(read.sources.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  if (AddCursors(then, read, chosen, history).ok()) return;
  chosen.clear();
  for (size_t i = 0; i < read.sources.size(); ++i) {
    chosen.push_back(i);
    if (!AddCursors(then, read, chosen, history).ok()) chosen.pop_back();
  }
}

// Validation data that is gone needs no guarding, and some that was also trained on gets none.
void AddHeldOut(const Job& then, std::vector<KnownFile>& known) {
  const StatusOr<Loader> valid = OpenLoader(then, 0, /*training=*/false);
  if (!valid.ok()) return;
  for (const Blend::Part& part : valid->blend().parts()) {
    for (const TokenFile& file : part.corpus.files()) {
      const StatusOr<KnownFile> held_out = KnownFile::Of(file, /*whole=*/false);
      if (held_out.ok() && std::ranges::count(known, held_out->ends, &KnownFile::ends) == 0)
        known.push_back(*held_out);
    }
  }
}

// `counts` has the tokens read, by source.
Cursors MovedTo(Cursors cursors, const Json& counts, int64_t seq_len) {
  cursors.sequences = 0;
  for (const Json& tokens : counts) {
    if (tokens.is_number_unsigned()) cursors.sequences += CeilDiv(tokens.get<int64_t>(), seq_len);
  }
  for (Cursor& cursor : cursors.all) {
    const auto tokens = counts.find(cursor.source);
    cursor.tokens =
        tokens != counts.end() && tokens->is_number_unsigned() ? tokens->get<int64_t>() : 0;
    cursor.turn = CeilDiv(cursor.tokens, seq_len);
  }
  return cursors;
}

// Adds a stage for each launch and rollback up to the present step, and notes the losses. The
// marks of the saves become the last steps that a loss spoke for.
Status ReadMetrics(const std::string& run_dir, const Job& then, RunHistory& history) {
  const int64_t seq_len = then.settings.data.seq_len;
  std::vector<Stage>& stages = history.stages;
  LS_TRY(ForEachMetricsLine(run_dir, [&](const Json& line, const std::string& /*text*/) {
    const auto add = [&](Stage::Cause cause, double step, const Json& place) {
      if (!(step >= 0 && step <= static_cast<double>(history.now.step)) ||
          !place.contains("cursors"))
        return;
      stages.push_back({.step = static_cast<int64_t>(step),
                        .cause = cause,
                        .cursors = MovedTo(history.now.cursors, place["cursors"], seq_len)});
    };
    for (const char* key : {"setup", "earlier_setup"}) {
      if (line.contains(key) && line[key].contains("start"))
        add(Stage::kResume, NumberAt(line[key]["start"], "step"), line[key]["start"]);
    }
    const double step = NumberAt(line, "step");
    if (line.contains("rolled_back")) add(Stage::kRollback, step, line["rolled_back"]);
    const double loss = NumberAt(line, "loss");
    if (!(loss > 0 && step <= static_cast<double>(history.now.step)) || line.contains("skipped"))
      return;
    const auto verdict =
        history.now.losses.Note(loss, NumberAt(line, "grad_norm"), then.model.vocab);
    if (verdict >= LossTrend::kRisen) history.saves.usable = static_cast<int64_t>(step) - 1;
    if (verdict == LossTrend::kSound) history.saves.sound = history.saves.usable;
  }));
  // A launch takes up the cursors of a rollback to its step.
  std::ranges::stable_sort(stages, {}, [](const Stage& s) { return std::pair(s.step, s.cause); });
  return OkStatus();
}

StatusOr<RunHistory> Migrate(const Job& then, const OldSources& read, int64_t step,
                             const std::string& run_dir) {
  const Settings& s = then.settings;
  RunHistory history = {.origin = {.from = s.checkpoint.from}};
  AddAllCursors(then, read, history);
  LS_ASSIGN(Stage * start, history.Begin(Stage::kStart, s));
  start->cursors = history.now.cursors;
  history.now.step = step;
  if (!run_dir.empty()) LS_TRY(ReadMetrics(run_dir, then, history));
  return history;
}

}  // namespace

StatusOr<RunHistory> MigrateHistory(const Manifest& checkpoint, const std::string& run_dir,
                                    const Job& job) {
  Job then = job;
  LS_ASSIGN(then.settings, ParseSavedSettings(checkpoint, "the checkpoint's settings"));
  const Settings& s = then.settings;
  then.settings.data.format =
      job.settings.data.format;  // which may have to settle a guess of 0.1's
  const Progress& progress = checkpoint.progress;
  LS_ASSIGN(const OldSources read, FindOldSources(progress.cursors, then, job.settings.data.train));
  LS_ASSIGN(RunHistory history, Migrate(then, read, progress.step, run_dir));
  Json counts = Json::object();
  for (const TokensRead& cursor : progress.cursors)
    counts[cursor.source] = static_cast<uint64_t>(cursor.tokens);
  AddHeldOut(then, history.files);
  // What came before a branch is its parent's to tell.
  if (run_dir.empty() || (!s.checkpoint.from.empty() && s.checkpoint.with_optimizer))
    history.stages[0].cursors.reset();
  history.now.tokens = progress.tokens;
  history.now.cursors = MovedTo(history.now.cursors, counts, s.data.seq_len);
  if (run_dir.empty()) return history;

  if (const StatusOr<Model> model = ResolveModel(s.model); model.ok()) {
    if (const auto weights = FingerprintOfWeights(model->folder); weights.ok())
      history.origin.weights = *weights;
  }
  // Without metrics, all that is known is that training went on from the earlier checkpoints.
  if (history.now.losses.recent.empty())
    history.saves.usable = history.saves.sound = progress.step - 1;
  LS_ASSIGN(const auto steps, CheckpointDir(run_dir).Steps());
  for (int64_t* mark : {&history.saves.usable, &history.saves.sound}) {
    const auto newest = std::ranges::lower_bound(steps, *mark, std::greater());
    *mark = newest == steps.end() ? 0 : *newest;
  }
  return history;
}

StatusOr<RunHistory> MigrateHistory(const std::string& run_dir, const Job& job) {
  OldSources read = {job.settings.data.train, {}, job.settings.data.train.size()};
  for (const Source& source : read.sources) read.names.push_back(AsUtf8(Join(source.paths)));
  return Migrate(job, read, INT64_MAX, run_dir);
}

bool MetricsRecordASave(const std::string& run_dir) {
  bool saved = false;
  ForEachMetricsLine(run_dir, [&](const Json& line, const std::string& /*text*/) {
    saved = saved || line.contains("checkpoint");
  }).IgnoreError();
  return saved;
}

}  // namespace lockstep
