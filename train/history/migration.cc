#include "train/history/migration.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>

#include "checkpoint/checkpoint_dir.h"
#include "core/hash.h"
#include "core/json.h"
#include "data/ledger.h"
#include "model/hf/pretrained.h"
#include "train/inputs.h"
#include "train/metrics/metrics_file.h"

namespace lockstep {
namespace {

using Paths = std::vector<std::string>;

constexpr int64_t kMostOpens = 50000;  // to find the files that a source had before others joined

// A checkpoint of Lockstep 0.1 knows each source of data only by its name, and by one fingerprint
// of all its files. These are those files, found again.
struct OldSources {
  std::vector<Source> sources;     // where they are now
  std::vector<std::string> names;  // as the checkpoint and the metrics have them
  size_t in_blend = 0;  // the first so many are the last blend, unless a part of that is gone
};

std::string NameOf(const Source& source) { return AsUtf8(Join(source.paths)); }

// The job's training data, if these were its sources.
StatusOr<Blend> OpenBlend(Job job, std::vector<Source> sources) {
  job.settings.data.train = std::move(sources);
  LS_ASSIGN(const Loader loader, OpenLoader(job, /*training=*/true));
  return loader.blend();
}

// A hash of every file's size, and of both ends of at most 64 of the files.
StatusOr<uint64_t> FingerprintOfSource(const std::vector<TokenFile>& files) {
  const int64_t stride = CeilDiv(std::ssize(files), 64);
  uint64_t fingerprint = 0;
  for (int64_t i = 0; i < std::ssize(files); ++i) {
    uint64_t contents = 0;
    if (i % stride == 0) {
      LS_ASSIGN(const MappedFile file, MappedFile::Open(files[i].path()));
      contents = file.Fingerprint();
    }
    fingerprint = Hash(Cat(contents, " ", files[i].size()), fingerprint);
  }
  return fingerprint;
}

// What each of today's sources may have been, by fingerprint: all its files, or all but the newest.
StatusOr<std::multimap<uint64_t, Paths>> EarlierForms(const Job& then,
                                                      const std::vector<Source>& now) {
  const auto is_older = [](const std::string& a, const std::string& b) {
    std::error_code ignored;
    return std::filesystem::last_write_time(a, ignored) <
           std::filesystem::last_write_time(b, ignored);
  };
  std::multimap<uint64_t, Paths> forms;
  int64_t opens = 0;
  for (const Source& source : now) {
    for (Paths paths = source.paths; !paths.empty();) {
      const StatusOr<Blend> blend = OpenBlend(then, {{paths}});
      if (!blend.ok()) break;
      const std::vector<TokenFile> files = blend->Files();
      LS_ASSIGN(const uint64_t fingerprint, FingerprintOfSource(files));
      forms.emplace(fingerprint, std::exchange(paths, {}));
      for (const TokenFile& file : files) paths.push_back(file.path());
      opens += std::ssize(paths);
      if (paths.empty() || opens > kMostOpens) break;
      paths.erase(std::ranges::max_element(paths, is_older));
    }
  }
  return forms;
}

// `then` is the job with the checkpoint's settings, and `now` the sources that are named today. A
// source that is gone is left out, and one that has changed under its name is refused.
StatusOr<OldSources> FindOldSources(const std::vector<TokensRead>& cursors, const Job& then,
                                    const std::vector<Source>& now) {
  std::map<std::string, uint64_t> fingerprints;
  for (const TokensRead& cursor : cursors) fingerprints[cursor.source] = cursor.fingerprint;
  std::set<std::string> named_now;
  for (const Source& source : now) named_now.insert(NameOf(source));
  std::optional<std::multimap<uint64_t, Paths>> forms;

  OldSources found;
  const auto find = [&](const std::string& name, Paths paths) {
    const uint64_t fingerprint = fingerprints.extract(name).mapped();
    const StatusOr<Blend> blend = OpenBlend(then, {{paths}});
    LS_ASSIGN(const uint64_t today, blend.ok() ? FingerprintOfSource(blend->Files()) : 0);
    if (!blend.ok() || today != fingerprint) {
      if (!forms) {
        LS_ASSIGN(forms, EarlierForms(then, now));
      }
      const auto form = forms->extract(fingerprint);
      if (!form && !named_now.contains(name)) return OkStatus();
      if (!form) {
        return Damaged(name,
                       " is not what the checkpoint was trained on, so nothing tells which of its "
                       "tokens were read; take one step with its files as they were, after which "
                       "files may join or leave, or name them otherwise to read them as new data");
      }
      paths = form.mapped();
    }
    found.sources.push_back({std::move(paths)});
    found.names.push_back(name);
    return OkStatus();
  };
  for (const Source& source : then.settings.data.train) {
    if (fingerprints.contains(NameOf(source))) LS_TRY(find(NameOf(source), source.paths));
  }
  found.in_blend = found.sources.size();
  while (!fingerprints.empty()) {
    const std::string name = fingerprints.begin()->first;
    LS_TRY(find(name, absl::StrSplit(name, ", ")));
  }
  return found;
}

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
  const StatusOr<Loader> valid = OpenLoader(then, /*training=*/false);
  if (!valid.ok()) return;
  for (const TokenFile& file : valid->blend().Files()) {
    const StatusOr<KnownFile> held_out = KnownFile::Of(file, /*whole=*/false);
    if (held_out.ok() && std::ranges::count(known, held_out->ends, &KnownFile::ends) == 0)
      known.push_back(*held_out);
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
  // Today's format may have to settle a guess of 0.1's.
  then.settings.data.format = job.settings.data.format;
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
  for (const Source& source : read.sources) read.names.push_back(NameOf(source));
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
