#pragma once

#include <deque>

#include "graph/instruction.h"

namespace lockstep {

// Instructions that depend on each other. They are issued a stretch at a time, with other work in
// between, so that their kernels find the collectives before them over.
using Chain = std::deque<Instruction>;

// Issues the leading kernels, and the collectives after them.
inline void IssueStretch(Chain& chain, Routine& routine) {
  for (const bool communicates : {false, true}) {
    for (; !chain.empty() && chain.front().communicates() == communicates; chain.pop_front()) {
      routine.push_back(std::move(chain.front()));
    }
  }
}

}  // namespace lockstep
