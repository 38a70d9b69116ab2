#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/status.h"

namespace lockstep {

using Words = std::vector<std::string>;

// A child, started without a shell. It ends with this object, and with this process.
class Process {
 public:
  // Its output goes to the descriptor `output`, if there is one.
  // One that is `sheltered` neither reads the terminal nor gets its signals.
  static StatusOr<Process> Start(const Words& command, int output = -1, bool sheltered = false);

  Process(Process&& other) noexcept : id_(std::exchange(other.id_, 0)), code_(other.code_) {}
  ~Process() { End(); }

  // Its exit status, which for a signal is 128 and the number; nothing if it still runs by then.
  std::optional<int> Wait(double seconds);
  // Asks, and a little later forces.
  int End();

 private:
  explicit Process(pid_t id) : id_(id) {}

  pid_t id_;
  int code_ = 0;
};

// Without the last line break. A failure carries the output too.
StatusOr<std::string> OutputOf(const Words& command, double seconds);

// Appends its output to the file, and returns its exit status.
StatusOr<int> RunIntoFile(const Words& command, const std::string& path);

// Replaces this process. It returns only on failure, with the cause in errno.
void Become(const Words& command);

// The path of this executable.
std::string OwnProgram();

}  // namespace lockstep
