#pragma once

#include <optional>

#include "config/settings.h"
#include "core/status.h"
#include "launch/process.h"

// Runs cli/track/follower, which sends a run's metrics and settings to its trackers.
namespace lockstep {

// The follower of one launch. It only reads the run's files, so the training never waits for it.
class Follower {
 public:
  // Gives the follower a short time to send what is left.
  ~Follower();

  // Does nothing if the settings name no tracker. A follower that cannot start is only a warning.
  void Start(const Settings& settings);

 private:
  std::optional<Process> process_;
};

// Replaces this process with a follower of the run, whose settings `overrides` change. It stays
// until the run is done if `follows`. Returns only on failure.
Status BecomeFollower(const std::string& run, const Words& overrides, bool follows);

}  // namespace lockstep
