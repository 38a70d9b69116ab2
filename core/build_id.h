#pragma once

#include <string>

namespace lockstep {

// The version, and a hash of the code that runs: the program, and liblockstep.so if it uses that.
std::string BuildId();

}  // namespace lockstep
