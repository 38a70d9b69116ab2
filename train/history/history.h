#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/settings.h"
#include "data/cursor.h"
#include "data/known_file.h"
#include "optim/schedule.h"
#include "train/guards/loss_trend.h"

// A run's one record of where it came from, and of every change since. RUN/history.json holds it,
// and each checkpoint a copy. docs/history-format.md specifies it.
namespace lockstep {

// Where a run's first weights came from.
struct RunOrigin {
  std::optional<uint64_t> weights;  // the fingerprint of model.from's, which is 0 for none
  // A branch's checkpoint.from as it was given, and the checkpoint that this meant then.
  std::string from;
  std::string checkpoint;
  std::string checkpoint_id;
  int64_t longest_sequence = 0;  // that those weights were trained at
};

// The steps after `step`, until the next stage.
struct Stage {
  enum Cause { kStart, kBranch, kResume, kRollback };

  int64_t step = 0;
  Cause cause = kStart;
  std::map<std::string, std::string> settings;  // those that differ from before, as TOML values
  std::optional<Cursors> cursors;               // unless reading simply goes on
  bool new_data = false;                        // whose loss is not that of the data before
  ScheduleAnchor anchor;
};

// Where a run stands after a step.
struct Position {
  int64_t step = 0;
  int64_t tokens = 0;
  Cursors cursors;
  LossTrend losses;
};

// The steps of a run's own checkpoints, or 0 for none.
struct SaveMarks {
  int64_t last = 0;
  int64_t usable = 0;  // the newest that a finite loss followed, and none worse than a guess's
  int64_t sound = 0;   // the newest that a loss followed which had not risen
};

// What decides a reproducible run's bits beside its settings, in words.
struct Platform {
  std::string build;  // with the libraries that its kernels call
  std::string device;
};

struct RunHistory {
  // Nothing if the folder has none.
  static StatusOr<std::optional<RunHistory>> Read(const std::string& run_dir);
  Status Write(const std::string& run_dir) const;
  // Errors start with `source`.
  static StatusOr<RunHistory> Parse(std::string_view text, const std::string& source);
  std::string ToJson() const;

  // The settings under which a step was taken; by default, the latest.
  StatusOr<Settings> SettingsOf(int64_t step = INT64_MAX) const;
  // The step after which the data last changed.
  int64_t DataSince() const;
  // Counts those since the run's own start.
  int64_t Rollbacks() const;
  int64_t LongestSequence() const;

  // Adds a stage that starts now with these settings, and returns it. The learning rate goes on
  // from where it is.
  StatusOr<Stage*> Begin(Stage::Cause cause, const Settings& settings);

  RunOrigin origin;
  std::vector<KnownFile> files;
  std::vector<Stage> stages;  // a branch with the optimizer's state has its parent's too
  Position now;
  SaveMarks saves;
  std::optional<Platform> platform;  // of the latest launch, if that had run.reproducible
};

}  // namespace lockstep
