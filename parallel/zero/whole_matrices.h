#pragma once

#include <functional>

#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

using RectsOfRank = std::function<std::vector<ShardRect>(int rank)>;

// Has each matrix of this stage transformed once, by one of the stage's ranks, and leaves the
// result in place of the rects' gradients on all that hold them. Other gradients of their buckets
// are lost.
void TransformWholeMatrices(const Mesh& mesh, const State& state, const RectsOfRank& rects_of,
                            Program& program, Routine& routine);

}  // namespace lockstep
