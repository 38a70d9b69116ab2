#pragma once

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <string_view>

namespace lockstep {

// Writes one line to standard error, whole, so that ranks do not interleave.
inline void Log(std::string_view message) {
  std::fprintf(stderr, "lockstep: %.*s\n", static_cast<int>(message.size()), message.data());
}

// The errno with which Print last failed, or 0.
inline std::atomic<int> print_error = 0;

// Writes one line to standard output. Use no control codes: under mpirun a log file looks like a
// terminal.
inline void Print(std::string_view line) {
  if (std::printf("%.*s\n", static_cast<int>(line.size()), line.data()) < 0 ||
      std::fflush(stdout) != 0)
    print_error = errno;
}

}  // namespace lockstep
