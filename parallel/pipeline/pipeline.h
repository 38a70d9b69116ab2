#pragma once

#include <array>
#include <vector>

#include "compiler/job.h"
#include "graph/tape.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/pipeline/unroll.h"

namespace lockstep {

// A Tape's share for one run of layers. Without a pipeline, the whole model is one chunk.
struct Chunk {
  std::array<Routine, 3> passes;  // by Phase
  // By Phase: the buffers that the forward pass hands to the next chunk, and the backward pass to
  // the one before.
  std::array<std::vector<Tensor>, 2> results;
};

class Pipeline {
 public:
  Pipeline(const Job& job, int stage);

  // For each layer of the graph, whether it is on this stage.
  std::vector<bool> OwnLayers() const;

  std::vector<Chunk> Cut(const Tape& tape) const;

  // Appends this stage's passes for a step, and its transfers. All stages take the order of their
  // transfers from one timeline, so they cannot wait for each other in a circle.
  void Append(const std::vector<Chunk>& chunks, bool training, Unroller& unroller,
              Routine& routine) const;

 private:
  Schedule Timeline(bool training) const;
  int StageOf(int chunk) const { return chunk % shape_.stages; }

  int stage_;
  PipelineShape shape_;
  std::vector<int> chunk_of_layer_;
  std::vector<int64_t> costs_;  // of a chunk's forward pass, in hundredths of a block's
};

}  // namespace lockstep
