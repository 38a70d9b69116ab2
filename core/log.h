#pragma once

#include <cstdio>
#include <string_view>

namespace lockstep {

// One line on standard error, written whole so that ranks do not interleave.
inline void Log(std::string_view message) {
  std::fprintf(stderr, "lockstep: %.*s\n", static_cast<int>(message.size()), message.data());
}

}  // namespace lockstep
