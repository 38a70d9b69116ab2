#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "study/history.h"
#include "study/timeline.h"

// A sweep's folder holds points/ID for each of its points: a point.json, and a run if it is
// measured.
namespace lockstep {

// What was asked of a point, and what is known without running it.
struct PointRecord {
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
};

// The sweep's records, by their folders' names.
StatusOr<std::map<std::string, PointRecord>> ReadRecords(const std::string& sweep_dir);

// A point with its results. What is unknown is NaN.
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
  std::vector<std::pair<double, double>> loss_by_flops;
};

// The points in order of series and ranks. Series that share a label get what tells them apart.
StatusOr<std::vector<Point>> ReadPoints(const std::string& sweep_dir);

std::string PointsCsv(const std::vector<Point>& points);

// The GiB of each kind in the `memory` of a run's setup or of a plan's stage.
Shares GibByKind(const Json& memory);

}  // namespace lockstep
