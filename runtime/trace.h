#pragma once

#include <string>
#include <vector>

#include "graph/instruction.h"

// Steps as Chrome traces, which Perfetto opens. They may be measured or simulated.
namespace lockstep {

// When an instruction ran, in seconds.
struct Span {
  const Instruction* instruction = nullptr;
  double start = 0;
  double end = 0;
};

// Products differ so much by shape that each has a line of its own.
std::string LabelOf(const Instruction& instruction);

// One rank's part of a file.
std::string TraceEvents(int rank, const std::vector<Span>& spans);
std::string TraceFile(const std::vector<std::string>& events_of_ranks);

}  // namespace lockstep
