#pragma once

#include <set>

#include "graph/instruction.h"

namespace lockstep {

// Gives an instruction's work to the last one before it that it depends on, where one kernel can do
// both. Nothing outside the routine reads the `local` buffers, so only they may be left unwritten.
void Fuse(Routine& routine, const std::set<int>& local = {});

// Fuse, with choices that no pipeline and no recomputation change, as a fused kernel may round
// otherwise than its parts.
void FuseAlikeAtAnyLayout(Routine& routine, const std::set<int>& local);

}  // namespace lockstep
