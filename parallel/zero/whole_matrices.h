#pragma once

#include <functional>

#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

using PiecesOfRank = std::function<std::vector<Piece>(int rank)>;

// Has each matrix of this stage shaped once, by one of the stage's ranks, and leaves the result in
// place of the pieces' gradients on all that hold them. Other gradients of their units are lost.
void ShapeWholeMatrices(const MatrixOptimizer& optimizer, const Mesh& mesh, const State& state,
                        const PiecesOfRank& pieces_of, Program& program, Routine& routine);

}  // namespace lockstep
