#pragma once

#include <functional>

#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

// What the ranks of this stage hold.
struct StageRects {
  const Graph& model;  // before any axis is split
  // Is asked only for ranks with a share of a matrix that this rank transforms, and not for the
  // further ranks among which ZeRO cuts that share.
  std::function<const MatrixShares&(int rank)> shares_of;
  // Whether each matrix is transformed alone, in a buffer of its own. A GEMM's algorithm may depend
  // on a stack's height and address, and those on the ranks.
  bool one_by_one = false;
  uint64_t seed = 0;  // of the matrices' random values, and of random rounding
};

// The bytes of all the model's matrix slots.
int64_t MatrixSlotBytes(const Graph& model, const std::vector<Policy>& policies);

// Gives the matrices that this rank will transform their slots.
void LayOutMatrixSlots(const Mesh& mesh, const StageRects& stage, bool offloaded, Program& program,
                       State& state);

// Has each matrix of this stage transformed once, by one of the stage's ranks, and leaves the
// result in place of the rects' gradients on all that hold them. Other gradients of their buckets
// are lost.
void TransformWholeMatrices(const Mesh& mesh, const State& state, const StageRects& stage,
                            Program& program, Routine& routine);

}  // namespace lockstep
