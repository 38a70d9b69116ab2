#pragma once

#include <nlohmann/json_fwd.hpp>

#include <map>
#include <string>

#include "checkpoint/saver.h"
#include "train/guards/stragglers.h"
#include "train/metrics/event_file.h"
#include "train/metrics/metrics_file.h"
#include "train/metrics/rms.h"
#include "train/setup.h"
#include "train/tasks/task_result.h"
#include "train/validate.h"

namespace lockstep {

struct StepRecord {
  int64_t step = 0;
  int64_t batch = 0;  // sequences
  int64_t tokens = 0;
  StepResult result;
  double lr = 0;
  double seconds = 0;
  double flops_share = 1;         // of Job::FlopsPerToken, which masked documents lower
  std::optional<double> padding;  // the share of a batch of packed documents
  int64_t peak_bytes = 0;
  Traffic sent;  // by all ranks
  std::optional<double> watts;
  bool checked = false;
  std::vector<SlowRank> slow;
  std::optional<StepRms> rms;
  std::optional<uint64_t> weights_checksum;  // after the step
};

struct Spike {
  StepRecord record;
  double usual = 0;
  std::string batch;  // as `inspect --json` prints it
};

// What the root tells of a run: its folder's files, and the progress on standard output.
class Report {
 public:
  // The run's folder must exist.
  static StatusOr<Report> Open(const Job& job, const Setup& setup, const Inputs& inputs);

  Status Step(const StepRecord& record);
  // Records a step of data.skip_steps.
  Status PassedOver(const Position& now);
  Status Validated(int64_t step, const std::optional<Validation>& validation,
                   const std::vector<TaskResult>& tasks);
  Status Save(const Saved& saved);
  // Keeps the spike's batch, and the lines of the steps since `step`, in a folder that it returns.
  StatusOr<std::string> KeepEvidence(const Spike& spike, int64_t step);
  // Records a rollback. `now` is where the run goes on.
  Status RolledBack(const Spike& spike, const Position& now);

 private:
  Report(const Job& job, const Setup& setup, MetricsFile metrics);
  nlohmann::ordered_json LineOf(const StepRecord& record);
  Status Record(const nlohmann::ordered_json& line);
  nlohmann::ordered_json NameSlowRanks(const StepRecord& record);
  void PrintProgress(const StepRecord& record, double tokens_per_s, double mfu);

  Job job_;
  double peak_flops_;
  std::vector<Place> places_;
  MetricsFile metrics_;
  std::optional<EventFile> events_;
  std::map<int, int64_t> named_at_;  // the step at which the log last named each slow rank
  int64_t steps_seen_ = 0;
  double sequence_seconds_ = 0;  // smoothed
  double unreported_seconds_ = 0;
};

}  // namespace lockstep
