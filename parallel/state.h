#pragma once

#include <vector>

#include "dist/mesh.h"
#include "graph/buffer.h"
#include "graph/graph.h"
#include "optim/adamw.h"

namespace lockstep {

// A rectangle of a logical tensor, kept by this rank row after row.
struct Piece {
  // One of the views in `state`, as a matrix.
  Tensor Of(Tensor Trainable::*which) const { return (state.*which).Reshaped(rows, cols); }

  int tensor = 0;
  int64_t first_row = 0;
  int64_t first_col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  Trainable state;
  bool counted = true;  // true on exactly one of the ranks that keep it
};

// The parameters of one layer, or one vocabulary table, end to end in flat buffers.
struct Unit {
  // A run of elements of which each rank of a group finds only a share of the gradient.
  struct Share {
    Group group;
    int64_t first;
    int64_t count;
  };

  Trainable state;
  int64_t matrix_size = 0;  // the matrices come first, and they alone decay
  bool tied = false;        // the other end of the pipeline has a copy
  std::vector<Share> shares;
};

// What lasts from step to step on one rank.
struct State {
  std::vector<LogicalTensor> tensors;  // of the whole model
  std::vector<Unit> units;
  std::vector<Piece> pieces;
  std::vector<Trainable> parameters;  // by the graph's index
};

// Of the parameters that this rank's layers use.
State LayOutState(const Graph& graph, const std::vector<bool>& own_layers, const Groups& groups,
                  Buffers& buffers);

}  // namespace lockstep
