#pragma once

#include "launch/process.h"

namespace lockstep {

struct SuperviseOptions {
  Words settings;  // as `lockstep train` takes them
  Words hosts;
  Words launcher;
  int restarts = 3;  // in a row, without a new checkpoint
  int spares = 0;    // of the hosts
  int min_ranks = 1;
  bool requeue = false;
};

// Runs `lockstep supervise`: launches the training, and after a loss launches it again on the hosts
// that remain.
Status Supervise(const SuperviseOptions& options);

}  // namespace lockstep
