#pragma once

#include <tuple>
#include <vector>

#include "graph/instruction.h"
#include "parallel/zero/state.h"

namespace lockstep {

// One layer's forward or backward work on one micro-batch.
using Occasion = std::tuple<int, int, bool>;
inline Occasion OccasionOf(const Instruction& i) {
  return {i.origin.micro_batch, i.origin.layer, i.origin.phase == Phase::kForward};
}

// A stretch of a routine during which a bucket's weights, or its gradients, are whole.
struct UnshardInterval {
  const FlatBucket* bucket = nullptr;
  Tensor whole;
  int first = 0;  // the positions of its first and last use
  int last = 0;
  bool is_final = false;  // of this bucket in the routine
};

// Finds the intervals of each bucket's `which`, in the order that they start. Where `whole` is a
// stand-in, each interval gets a buffer of its own, and the instructions are pointed at it.
//
// With `reshard`, an interval is one Occasion. Without
// it, for the vectors, and for what ZeRO does not split, it is the whole routine.
std::vector<UnshardInterval> FindUnshardIntervals(const State& state, Tensor Flat::*which,
                                                  bool reshard, Buffers& buffers, Routine& routine);

}  // namespace lockstep
