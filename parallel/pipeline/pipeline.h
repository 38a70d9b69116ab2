#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "graph/program.h"
#include "graph/tape.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/zero/state.h"

namespace lockstep {

// A Tape's share for one run of layers. Without a pipeline, the whole model is one chunk.
struct Chunk {
  // A buffer that another stage reads, which need not be the next.
  struct Handover {
    Tensor tensor;
    int stage = 0;
  };

  std::array<Routine, Pass::kKinds> passes;        // only of the kinds that the stage runs
  std::array<std::vector<Handover>, 2> handovers;  // from its forward and its backward pass
  // The end of the whole backward pass. In a step of two passes, it runs beside the handover and
  // the next step's first collectives.
  Routine filler;
};

// In a step of two passes, the forward pass goes on up to one place, and then the backward pass up
// to another.
struct Turn {
  size_t forward = 0;
  size_t backward = 0;
};
// The turns of two chunks' passes. The last ends both.
using TurnsOf = std::function<const std::vector<Turn>&(int forward_chunk, int backward_chunk)>;

// One stage's view of a model that is cut into chunks.
class Pipeline {
 public:
  // `blocks` is by chunk, and `layer_costs` by layer, in any unit.
  Pipeline(const StageMap& map, std::span<const int64_t> blocks,
           std::span<const double> layer_costs, int stage);

  // For each layer of the graph, whether it is on this stage.
  std::vector<bool> OwnLayers() const;

  std::vector<Chunk> Cut(const Tape& tape, const Schedule& schedule) const;

  // Appends this stage's steps, and its transfers. All stages take the order of their transfers
  // from one timeline, so they cannot wait for each other in a circle.
  void Append(const std::vector<Chunk>& chunks, Schedule schedule, const TurnsOf& turns_of,
              const Tape& tape, const State& state, Program& program, Routine& routine) const;

 private:
  int StageOf(int chunk) const { return map_.stage_of[chunk]; }

  StageMap map_;
  int stage_;
  std::vector<int> chunk_of_layer_;
  std::vector<int64_t> costs_;  // of a chunk's forward pass, in hundredths of the mean block's
};

}  // namespace lockstep
