#pragma once

#include <set>
#include <vector>

#include "compiler/job.h"
#include "parallel/pipeline/pipeline.h"

// Orders the instructions of a forward pass and of another micro-batch's backward pass, so that
// each one's collectives run beside the other's kernels. For a block with experts:
//
//   kernels     attention   experts'    experts     attention'     ' marks the backward pass
//   network     combine'    dispatch    dispatch'   combine
namespace lockstep {

// One rank's Tape, cut for its stage.
struct Chunks {
  Tape tape;
  std::vector<Chunk> chunks;
  // The Tape's buffers for weights that are no vectors, and their gradients.
  std::set<int> matrices;
};

// Makes the chunk's filler of its last weight gradient's GEMM that hides no collective already.
// With `whole_term`, the rest of that GEMM's term of an exact sum goes with it.
void SetFillerAside(Chunk& chunk, bool whole_term);

// The turns for a chunk's forward pass and a chunk's whole backward pass. Each pass keeps its own
// order, and they stay within about a layer of each other, so one frees what the other takes.
//
// The ranks of a stage must agree on the order of their collectives, though their kernels differ a
// little. So all find the turns for one `leader`, and follow those.
std::vector<Turn> Interleave(const Chunks& own, const Chunks& leader, int forward_chunk,
                             int backward_chunk, const Job& job);

}  // namespace lockstep
