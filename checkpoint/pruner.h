#pragma once

#include <deque>
#include <future>
#include <vector>

#include "checkpoint/checkpoint_dir.h"

namespace lockstep {

// Removes a run's old checkpoints. It lists the folder once, so that its work does not grow with
// the number that are kept.
class Pruner {
 public:
  // The newest `keep` stay. 0 keeps all.
  static StatusOr<Pruner> Open(const CheckpointDir& dir, int64_t keep);

  void Add(int64_t step) {
    if (keep_ > 0) newest_.push_back(step);
  }
  // Spares those steps, and what is pinned. The files go in the background.
  Status Prune(const CheckpointDir& dir, const std::vector<int64_t>& spared);

 private:
  int64_t keep_ = 0;
  std::deque<int64_t> newest_;    // oldest first
  std::vector<int64_t> overdue_;  // older ones, which are spared or being read
  std::future<void> removal_;
};

}  // namespace lockstep
