#pragma once

#include <string>
#include <thread>

namespace lockstep {

// Abandons the job if it outlives run.timeout_s, or a minute if that is more. For the start, when
// the ranks have no watchdog yet. A timeout of 0 is none.
class Deadline {
 public:
  // `awaited` ends the sentence "... has waited too long for".
  Deadline(double timeout_s, const std::string& awaited);

 private:
  std::jthread thread_;
};

}  // namespace lockstep
