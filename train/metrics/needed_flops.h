#pragma once

#include <array>
#include <map>
#include <vector>

#include "compiler/job.h"
#include "data/batch.h"
#include "dist/world.h"
#include "graph/instruction.h"

// Jobs and kernels count attention's FLOPs as if each sequence were one document. A batch of masked
// documents needs fewer.
namespace lockstep {

// The FLOPs that a kernel needs, in the mean over the batch's sequences.
class KernelFlops {
 public:
  KernelFlops() = default;
  KernelFlops(const Batch& batch, int64_t seq_len) : ends_(batch.ends), seq_len_(seq_len) {}

  double Of(const Instruction& instruction);

 private:
  std::vector<int32_t> ends_;
  int64_t seq_len_ = 0;
  // By a block's window, length, first query and first key.
  std::map<std::array<int, 4>, double> shares_;
};

// The share of Job::FlopsPerToken that a step needs.
class StepFlops {
 public:
  explicit StepFlops(const Job& job);

  // Collective. `batch` is this rank's.
  double ShareOf(const Batch& batch, const World& world) const;

 private:
  int seq_len_;
  std::map<int, double> attention_;  // by window: its share of all FLOPs
};

}  // namespace lockstep
