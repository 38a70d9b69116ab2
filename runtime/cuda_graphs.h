#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "graph/program.h"

namespace lockstep {

// The runs of a routine that are worth a CUDA graph: kernels that are too short for the host to
// keep ahead of, with no communication and nothing for the host to read among them. Only the first
// of a run may wait for a communication.
std::vector<std::span<const Instruction>> RunsOfShortKernels(const Routine& routine,
                                                             const Buffers& buffers,
                                                             const Target& target);

// Replays those runs of a Program's routines. A routine's first time has no graphs, so that the
// libraries can time and load their kernels, and its second captures them.
class CudaGraphs {
 public:
  using Launch = std::function<void(const Instruction&)>;

  CudaGraphs(const Program& program, Stream& stream) : program_(program), stream_(stream) {}

  // Before each issue of a routine.
  void Begin(const Routine& routine);
  // Issues the run that starts with `first`, and returns its length. Zero if there is none.
  size_t Replay(const Instruction& first, const Launch& launch);

 private:
  struct Graph {
    std::span<const Instruction> run;
    std::function<void()> replay;
    int64_t scratch_bytes = -1;  // the stream's own, when it was captured
  };

  const Program& program_;
  Stream& stream_;
  std::map<const Routine*, int64_t> times_;
  std::map<const Instruction*, Graph> graphs_;
  size_t kernels_ = 0;  // in all of them
};

}  // namespace lockstep
