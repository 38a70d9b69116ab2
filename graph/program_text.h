#pragma once

#include <string>

#include "graph/program.h"

namespace lockstep {

// Every instruction, with all that decides what it does. Programs with equal texts are equal.
std::string ProgramText(const Program& program);

}  // namespace lockstep
