#pragma once

#include <functional>
#include <optional>

#include "parallel/zero/gradient_reducer.h"

namespace lockstep {

// NCCL starts a rank's collectives in the order of their issue. One that queues behind another of
// its group would hold up those of all other groups, so each is issued when the last should be
// over. The members of a group must get the same times, in any one unit.
struct Pace {
  std::function<double(const Instruction&)> progress;  // of a pass, by one of its instructions
  std::function<double(const Instruction&)> duration;  // of a collective
};

// Turns the shares of the gradient that the ranks find into its sum, on the ranks that update it. A
// bucket's reduction starts right after the last instruction that adds to it, and so runs beside
// the rest of the backward pass.
void ReduceGradients(GradientReducer& reducer, const State& state, bool reshard,
                     const std::optional<Pace>& pace, Program& program, Routine& routine);

// Adds this rank's share of the squared gradient norm to the metrics, in all and if asked by layer.
void AddGradientSquares(GradientReducer& reducer, const State& state, const StepIo& io,
                        Routine& routine);

}  // namespace lockstep
