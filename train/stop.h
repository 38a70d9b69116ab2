#pragma once

#include <string>

#include "config/settings.h"
#include "dist/world.h"

namespace lockstep {

// From now on SIGUSR1, SIGTERM and the first SIGINT only ask this process to stop, it outlives its
// terminal, and run.stop_after_minutes counts.
void ListenForStop();
// Gives the stop signals a thread of their own. oneDNN's GEMM for AVX2 points the stack into the
// heap, where a handler's frame would overwrite other data. Call it before any other thread starts.
void KeepSignalsFromKernels();
// The last stop signal that came, or 0.
int StopSignal();

// A file of this name asks a run to stop, and is gone once the run has seen it.
inline std::string StopFileIn(const std::string& dir) { return dir + "/stop"; }

// Why the run should stop, such as "SIGUSR1 to rank 3"; empty if it should not. Collective; all
// ranks get the same.
std::string AgreeOnStop(const RunSettings& run, const World& world);

}  // namespace lockstep
