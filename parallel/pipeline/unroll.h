#pragma once

#include <map>
#include <span>

#include "graph/program.h"
#include "graph/tape.h"
#include "parallel/zero/state.h"

namespace lockstep {

// Copies a Tape's instructions into a Program. Each micro-batch gets passing buffers of its own,
// and all share the state.
class Unroller {
 public:
  Unroller(const Tape& tape, const State& state, Program& program);

  void Append(std::span<const Instruction> instructions, int micro_batch, Routine& routine);
  // The Program's view for one of the Tape's.
  Tensor Map(Tensor tensor, int micro_batch);

 private:
  const Tape& tape_;
  Program& program_;
  std::vector<Tensor> lasting_;                 // by the Tape's buffer
  std::map<std::pair<int, int>, int> passing_;  // by micro-batch and the Tape's buffer
};

}  // namespace lockstep
