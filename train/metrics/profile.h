#pragma once

#include "core/device/stamps.h"
#include "runtime/executor.h"
#include "runtime/trace.h"
#include "train/metrics/needed_flops.h"

namespace lockstep {

// Times all that an executor runs from now until Finish.
class Profile {
 public:
  // Both are collective.
  Profile(Executor& executor, const World& world);
  Profile(const Profile&) = delete;
  // Until this is called, attention's FLOPs count as if no documents were masked.
  void CountFlopsOf(const Batch& batch, int64_t seq_len) { flops_ = {batch, seq_len}; }
  // What this rank has run so far, and its time by op. Both must come between steps.
  std::vector<Span> Spans();
  std::string Table();
  // Writes a trace of all ranks into `dir`, and the root's table, which it also prints.
  Status Finish(const std::string& dir);

 private:
  Executor& executor_;
  const World& world_;
  std::unique_ptr<Stamps> stamps_;
  std::vector<Span> spans_;  // in the order of their stamps
  KernelFlops flops_;
  Executor::Observation observation_;
};

}  // namespace lockstep
