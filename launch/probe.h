#pragma once

#include "launch/process.h"

// The check by which a supervisor tells whether a host could take part in its job.
namespace lockstep {

struct Probe {
  // The command that runs it on another host.
  Words Command() const;
  // Fails unless this host has the GPUs, and can write in the folder.
  Status Run() const;
  // The fault in what a launch of the command printed.
  static std::string FaultIn(const std::string& output);

  int gpus = 0;
  std::string folder;  // empty for none
};

}  // namespace lockstep
