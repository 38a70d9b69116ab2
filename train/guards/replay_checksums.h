#pragma once

#include <optional>
#include <vector>

#include "train/trainer.h"

namespace lockstep {

// Checksums, in order, of all that a rank's kernels wrote and all that they received from other
// ranks. Two runs of a step on sound hardware give equal checksums.
struct ReplayChecksums {
  struct Mark {
    const Instruction* kernel = nullptr;
    bool received = false;  // before the kernel ran; else written by it
  };

  // Computes the batch's gradients. Where the backward pass may add in any order, the replay is
  // only of the forward pass.
  static ReplayChecksums Of(Trainer& trainer, const Batch& batch);
  // Replays a few times, and returns the earliest mark at which the runs differ. Collective.
  static std::optional<Mark> Disagreement(Trainer& trainer, const Batch& batch);

  // The first mark at which two replays differ, or null.
  const Mark* FirstDifference(const ReplayChecksums& other) const;

  std::vector<Mark> marks;
  std::vector<uint64_t> checksums;
};

// Whether every kernel and collective of the job is meant to give the same bits each time.
inline bool Repeats(const Job& job) {
  return job.device() == DeviceKind::kCpu || job.settings.run.deterministic;
}

}  // namespace lockstep
