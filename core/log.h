#pragma once

#include <cstdio>
#include <string_view>

namespace lockstep {

// One line on standard error, written whole so that ranks do not interleave.
inline void Log(std::string_view message) {
  std::fprintf(stderr, "lockstep: %.*s\n", static_cast<int>(message.size()), message.data());
}

// One line on standard output. It has no control codes: under mpirun a log file looks like a
// terminal.
inline void Print(std::string_view line) {
  std::printf("%.*s\n", static_cast<int>(line.size()), line.data());
  std::fflush(stdout);
}

}  // namespace lockstep
