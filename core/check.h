#pragma once

#include <string_view>

namespace lockstep {

// Prints the rank, the place and `what`, and aborts; the launcher then ends the other ranks.
[[noreturn]] void Die(const char* file, int line, std::string_view what);

}  // namespace lockstep

// Checks an invariant. What a user can cause returns a Status instead.
#define LS_CHECK(condition) \
  ((condition) ? void() : ::lockstep::Die(__FILE__, __LINE__, "check failed: " #condition))
