#pragma once

#include "checkpoint/manifest.h"
#include "compiler/job.h"
#include "train/history/history.h"

namespace lockstep {

// The history of a run of Lockstep 0.1, which kept none, as of a checkpoint. That holds the
// settings and the tokens read of each source. The metrics in `run_dir`, if that is not empty, tell
// where each launch began and each rollback went on. `job` names the data as it is now, wherever it
// has moved.
StatusOr<RunHistory> MigrateHistory(const Manifest& checkpoint, const std::string& run_dir,
                                    const Job& job);

// The history from the metrics alone, of a run that is taken to have had the job's settings and
// data.
StatusOr<RunHistory> MigrateHistory(const std::string& run_dir, const Job& job);

// Whether the metrics in a folder tell of a save.
bool MetricsRecordASave(const std::string& run_dir);

}  // namespace lockstep
