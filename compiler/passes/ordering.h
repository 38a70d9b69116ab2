#pragma once

#include <vector>

#include "graph/instruction.h"

// Kernels run on one stream, and each group's communication on another. A communication starts
// after all kernels issued before it; everything else that must wait is in Instruction::after.
namespace lockstep {

// Makes each instruction wait for the communications that it conflicts with or, without `overlap`,
// for all earlier ones.
void OrderStreams(Routine& routine, bool overlap);

// For each instruction, the position of the first kernel that is sure to start after it has ended:
// the next for a kernel, and the routine's size for a communication that nothing waits for.
std::vector<int> Completions(const Routine& routine);

}  // namespace lockstep
