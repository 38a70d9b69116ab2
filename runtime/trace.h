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

// An instruction's name in a profile. GEMMs differ so much by shape that theirs include it.
std::string LabelOf(const Instruction& instruction);

// One rank's part of a trace file.
std::string TraceEvents(int rank, const std::vector<Span>& spans);
std::string TraceFile(const std::vector<std::string>& events_of_ranks);

}  // namespace lockstep
