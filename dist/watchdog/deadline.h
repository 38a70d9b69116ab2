#pragma once

#include <string>
#include <thread>

namespace lockstep {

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
