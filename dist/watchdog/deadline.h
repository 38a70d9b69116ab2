#pragma once

#include <string>
#include <thread>

namespace lockstep {

// Exits with 1 and runs no destructors, as those of MPI and NCCL would wait for ranks that are
// gone. mpirun and its daemons would wait for a host that is cut off, too, for a quarter of an
// hour; the one that started this rank is killed if it is still there a few seconds later.
[[noreturn]] void AbandonJob();

// Returns false as soon as the thread is asked to stop.
bool SleepUnlessStopped(const std::stop_token& stop, double seconds);

// Abandons the job if this object outlives run.timeout_s, or a minute if that is more. It guards
// start-up, when the ranks have no watchdog yet. A timeout of 0 disables it.
class Deadline {
 public:
  // `awaited` ends the sentence "... has waited too long for".
  Deadline(double timeout_s, const std::string& awaited);

 private:
  std::jthread thread_;
};

}  // namespace lockstep
