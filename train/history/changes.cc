#include "train/history/changes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <map>

#include "config/schema.h"
#include "core/io/file.h"
#include "data/ledger.h"
#include "model/hf/pretrained.h"
#include "train/history/past.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Prefixes of keys' names. A change of data.train or data.split shows in the cursors,
// and the model's shape may not change.
constexpr std::array kDataKeys = {"data.seq_len", "data.pack", "data.mask_documents", "data.eos",
                                  "data.ignore_ids"};
constexpr std::array kOtherTrainingKeys = {
    "run.steps",           "optimizer.",        "data.global_batch",     "data.ramp",
    "model.dropout",       "model.z_loss_coef", "model.capacity_factor", "model.router_",
    "model.mtp_weight",    "data.skip_steps",   "lora.quantize",         "distill.",
    "parallel.compression"};

bool IsAmong(const std::string& key, std::span<const char* const> starts) {
  return std::ranges::any_of(starts, [&](const char* start) { return key.starts_with(start); });
}

Status AnotherOrigin(const Settings& s, const std::string& difference, const std::string& remedy) {
  return BadInput("run.dir ", s.run.dir, " holds a run that ", difference,
                  ", and a resume cannot change where it came from; ", remedy);
}

bool NamesSource(const std::string& from, const RunOrigin& origin) {
  if (from == origin.from) return true;
  std::error_code ignored;
  if (origin.checkpoint.empty())
    return fs::equivalent(ExpandHome(from), ExpandHome(origin.from), ignored);
  return FindSourceAt(from, origin).has_value();
}

// The share of each source that gives sequences, by what its cursor reads.
std::map<std::string, int64_t> SharesOf(const std::vector<Source>& sources,
                                        const Cursors& cursors) {
  double total = 0;
  for (const Source& source : sources) total += source.weight;
  std::map<std::string, int64_t> shares;
  for (size_t i = 0; i < std::min(sources.size(), cursors.active.size()); ++i) {
    const Cursor& cursor = cursors.all[cursors.active[i]];
    std::vector<int64_t> files = {cursor.shuffle ? 1 : 0};
    for (const FileRange& range : cursor.layout) {
      for (int64_t file = 0; file < range.count; ++file) files.push_back(range.first + file);
    }
    if (sources[i].weight > 0) shares[Join(files)] = std::llround(1e12 * sources[i].weight / total);
  }
  return shares;
}

std::vector<Change> ChangesOf(Settings before, Settings after) {
  std::vector<Change> changes;
  const std::vector<Key> keys = Keys(after);
  for (size_t i = 0; const Key& key : Keys(before)) {
    Change change = {key.name, key.Value(), keys[i++].Value()};
    if (change.from != change.to && key.name != "run.dir") changes.push_back(std::move(change));
  }
  return changes;
}

}  // namespace

Status CheckSameOrigin(const RunHistory& history, const Job& job) {
  const Settings& s = job.settings;
  const RunOrigin& origin = history.origin;
  if (!s.checkpoint.from.empty() && !NamesSource(s.checkpoint.from, origin)) {
    return AnotherOrigin(
        s, origin.from.empty() ? "is no branch" : "branched from " + origin.from,
        Cat("to branch from ", s.checkpoint.from,
            ", set another run.dir, or leave checkpoint.from out to go on with this run"));
  }
  LS_ASSIGN(const Settings before, history.SettingsOf());
  const std::string branch =
      Cat("to go on from its weights with the new value, set another run.dir and checkpoint.from=",
          s.run.dir, ", or to start afresh, another run.dir alone");
  for (const auto& [key, from, to] : ChangesOf(before, s)) {
    if (key == "run.seed" || key.starts_with("model.init") || key == "model.mup_base_hidden" ||
        (key == "checkpoint.with_optimizer" && !origin.from.empty()))
      return AnotherOrigin(s, Cat("began with ", key, "=", from, ", not ", to), branch);
  }
  // The first weights are not needed again, so they may be gone from their folder.
  LS_ASSIGN(const uint64_t weights, FingerprintOfWeights(job.model.folder));
  if (weights == origin.weights.value_or(weights) ||
      (weights == 0 && s.model.from == before.model.from))
    return OkStatus();
  return AnotherOrigin(
      s, Cat("did not begin with the weights that model.from=", s.model.from, " has now"),
      Cat("to train from those, set another run.dir, or to go on with this run, name the model "
          "that it had, which was at ",
          before.model.from));
}

StatusOr<Amendment> Amend(RunHistory& history, Stage::Cause cause, const Job& job,
                          const Inputs& inputs) {
  const Settings& s = job.settings;
  const bool is_first = history.stages.empty();
  LS_ASSIGN(const Settings before, history.SettingsOf());
  Cursors& cursors = history.now.cursors;
  const auto shares = SharesOf(before.data.train, cursors);
  const Blend* valid = s.data.valid.empty() ? nullptr : &inputs.valid->blend();
  LS_ASSIGN(const Admission admission, Admit(inputs.train.blend(), valid, history.files));
  Amendment amendment = {.notes = Adopt(admission.sources, history.files, cursors)};
  const bool new_cursors = !amendment.notes.empty();
  amendment.notes.insert(amendment.notes.end(), admission.warnings.begin(),
                         admission.warnings.end());
  LS_ASSIGN(Stage * stage, history.Begin(cause, s));
  if (is_first) {
    stage->cursors = cursors;
    return amendment;
  }

  amendment.changes = ChangesOf(before, s);
  stage->new_data = shares != SharesOf(s.data.train, cursors);
  if (stage->new_data) amendment.training.emplace_back("data.train");
  for (const Change& change : amendment.changes) {
    if (IsAmong(change.key, kDataKeys)) stage->new_data = true;
    if (IsAmong(change.key, kDataKeys) || IsAmong(change.key, kOtherTrainingKeys))
      amendment.training.push_back(change.key);
  }
  const auto is_data = [](const Change& change) { return change.key.starts_with("data."); };
  if (cause == Stage::kBranch || new_cursors || stage->new_data ||
      std::ranges::any_of(amendment.changes, is_data))
    stage->cursors = cursors;
  if (s.run.steps > before.run.steps && stage->anchor.height < 1 &&
      s.optimizer.schedule != RateSchedule::kConstant && s.optimizer.warmup_steps <= stage->step) {
    amendment.learning_rate =
        Cat("has decayed, and goes on from ",
            LearningRate(s.optimizer, stage->step + 1, s.run.steps, stage->anchor),
            "; an optimizer.warmup_steps above ", stage->step, " would warm it up again");
  }
  if (cause == Stage::kResume && stage->settings.empty() && !stage->cursors)
    history.stages.pop_back();
  return amendment;
}

}  // namespace lockstep
