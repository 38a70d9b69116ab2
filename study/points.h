#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "study/history.h"
#include "study/timeline.h"

// A sweep's folder holds points/ID for each of its points: a point.json, and a run if it is
// measured.
namespace lockstep {

// What was asked of a point, and what is known without running it.
struct PointRecord {
  // A trunk is no finished run: its cooldowns are, with its steps before their own.
  enum Role { kSeparate, kTrunk, kCooldown };

  // For messages, such as "tiny on 2 ranks".
  std::string Name() const { return Cat(label, " on ", ranks, ranks == 1 ? " rank" : " ranks"); }
  Status Write(const std::string& dir) const;
  static StatusOr<PointRecord> Read(const std::string& dir);

  std::string series;  // with `inputs`, the same for points that differ only in their ranks
  std::string label;
  bool weak = false;
  bool simulated = false;
  int ranks = 1;
  std::string problem;  // why it has no result
  std::string job;      // Slurm's number for it
  Json plan;            // of one that is simulated
  // Format 1 lacks `settings`, `inputs` and `made_at`, for which its file's time stands.
  std::vector<std::string> settings;  // as key=value, to tell points of one label apart
  std::string inputs;                 // InputsId's hash
  double made_at = 0;                 // in seconds since 1970
  // Format 2 lacks all that follows.
  double parameters = NAN;
  double non_embedding_parameters = NAN;
  double active_parameters = NAN;
  std::map<std::string, std::string> varied;  // the keys that its command varied, and its values
  Role role = kSeparate;
  std::vector<int64_t> saves;  // of a trunk: the steps that its job is to keep for cooldowns
  std::string trunk;           // of a cooldown: the name of its trunk's folder
  int64_t branch_step = 0;     // the trunk's last step in it; 0 if it takes all steps itself
  int64_t last_step = 0;       // of a cooldown
};

// The sweep's records, by their folders' names.
StatusOr<std::map<std::string, PointRecord>> ReadRecords(const std::string& sweep_dir);

// The run of the point in `dir` from step 0. A cooldown's starts with its trunk's steps and
// validations, unless the trunk's folder is gone.
StatusOr<History> ReadWholeRun(const std::string& dir, const PointRecord& record);

// A point with its results. What is unknown is NaN. A cooldown's loss, tokens and FLOPs are those
// of its whole run; a trunk has no loss.
struct Point : PointRecord {
  std::string id;
  std::string status;  // done, unfinished, or failed
  double step_s = NAN;
  double tokens_per_s = NAN;
  double mfu = NAN;
  double peak_bytes = NAN;
  double efficiency = NAN;  // of a rank, against one at the series' fewest ranks
  double loss = NAN;
  double tokens = NAN;
  double flops = NAN;
  Shares seconds;
  Shares gib;
  double gpu_hours = NAN;  // of its own steps, so without those of a cooldown's trunk
  std::string layout;
  // Until the first validation that reached the target loss.
  double seconds_to_target = NAN;
  double tokens_to_target = NAN;
};

// The points in order of series and ranks. Series that share a label get what tells them apart.
StatusOr<std::vector<Point>> ReadPoints(const std::string& sweep_dir,
                                        std::optional<double> target_loss = {});

// The GiB of each kind in the `memory` of a run's setup or of a plan's stage.
Shares GibByKind(const Json& memory);

}  // namespace lockstep
