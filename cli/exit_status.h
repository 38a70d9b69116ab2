#pragma once

#include <functional>

#include "dist/world.h"

// How a command's result becomes one message and an exit status.
namespace lockstep {

// PrintOrFail and Finish serve commands that need no MPI.
int PrintOrFail(const StatusOr<std::string>& result);
inline int Finish(const Status& status) { return status.ok() ? 0 : PrintOrFail(status); }

// The exit status of a command whose output is its result: a failure, if `code` is 0 but some of
// that was not written.
int CheckOutput(int code);

// Runs `command` on every rank, which must all return the same status. One of them reports it.
int OnAllRanks(double timeout_s, const std::function<Status(const World&)>& command);

}  // namespace lockstep
