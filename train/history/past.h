#pragma once

#include "checkpoint/manifest.h"
#include "compiler/job.h"
#include "train/history/history.h"

// What a launch goes on from. Nothing here changes a file, or needs other ranks.
namespace lockstep {

// The checkpoints that a launch may load.
struct Candidates {
  // The run's own, newest first; else a branch's source; else none, for the model's own weights.
  std::vector<std::string> folders;
  bool own = false;
  std::optional<RunHistory> recorded;  // in the run's folder
};

// Refuses a run whose checkpoints are gone, or all damaged.
StatusOr<Candidates> FindCandidates(const Settings& settings);

// The first candidate whose index can be read, and its manifest.
std::optional<std::pair<std::string, Manifest>> FirstReadable(const Candidates& candidates);

// The model's and the tokenizer's files in the checkpoint that a launch would start from. None if
// there is none, or if it cannot be read; loading its weights then tells why.
ModelFiles FilesOfStartingPoint(const Settings& settings);

// The history up to a candidate, whose manifest is given, or with none, that of a new run.
StatusOr<RunHistory> PastOf(const Candidates& candidates, const std::string& folder,
                            const Manifest* manifest, const Job& job);

// Where a branch's source is, if the path `from` leads to it or to its run.
std::optional<std::string> FindSourceAt(const std::string& from, const RunOrigin& origin);

}  // namespace lockstep
