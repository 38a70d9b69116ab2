#include "checkpoint/pruner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "checkpoint/pin.h"
#include "core/io/file.h"

namespace lockstep {

StatusOr<Pruner> Pruner::Open(const CheckpointDir& dir, int64_t keep) {
  LS_ASSIGN(const auto steps, dir.Steps());
  Pruner pruner;
  pruner.keep_ = keep;
  for (const int64_t step : std::views::reverse(steps)) pruner.Add(step);
  return pruner;
}

Status Pruner::Prune(const CheckpointDir& dir, const std::vector<int64_t>& spared) {
  for (; std::ssize(newest_) > keep_; newest_.pop_front()) overdue_.push_back(newest_.front());
  std::vector<std::string> retired;
  for (const int64_t step : std::exchange(overdue_, {})) {
    if (!Exists(dir.PathOf(step)) || IsKeptForGood(dir.PathOf(step))) continue;
    std::string folder;
    if (std::ranges::count(spared, step) == 0) {
      LS_ASSIGN(folder, dir.Retire(step));
    }
    folder.empty() ? overdue_.push_back(step) : retired.push_back(folder);
  }
  if (retired.empty()) return OkStatus();
  removal_ = std::async(std::launch::async, [retired] {
    // The next launch sweeps up what is left.
    for (const std::string& folder : retired) RemoveFolder(folder);
  });
  return OkStatus();
}

}  // namespace lockstep
