#pragma once

#include "launch/process.h"

// Runs cli/tokenize/text, which is built into the program, with $LOCKSTEP_PYTHON or else python3.
namespace lockstep {

// Replaces this process, and so returns only on failure.
Status BecomeTextTool(const Words& arguments);

// Runs the tool to its end, and returns its refusal if it gives one.
Status RunTextTool(const Words& arguments);

}  // namespace lockstep
