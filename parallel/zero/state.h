#pragma once

#include <vector>

#include "dist/mesh.h"
#include "graph/buffer.h"
#include "graph/graph.h"
#include "optim/optimizer.h"

namespace lockstep {

// A rectangle of a logical tensor, that this rank updates, row after row.
struct ShardRect {
  // One of the views in `state`, as a matrix.
  Tensor Of(Tensor Trainable::*which) const { return (state.*which).Reshaped(rows, cols); }

  // True on exactly one of the ranks that update it.
  bool counted() const { return original && replicas.index == 0; }

  int tensor = 0;
  int64_t first_row = 0;
  int64_t first_col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  Trainable state;
  bool original = true;  // false on the further tensor ranks or stage that have a copy
  Membership replicas;   // the ranks that update the same rect from other tokens
  bool routed = false;   // an expert's, and so with replicas of another kind
  int bucket = -1;       // none for a router's bias
  // The rows of the tensor that make up the linear's or expert's matrix that it is in, if it is in
  // one.
  int64_t matrix_first_row = 0;
  int64_t matrix_rows = 0;
};

// Flat views of a bucket's weights and gradients, or of this rank's part of each.
struct Flat {
  Tensor weights;
  Tensor gradients;
};

// Parameters that are gathered and reduced together, end to end in flat buffers: the matrices of a
// layer, those of them in FP8, its experts, a vocabulary table, or all the vectors of a stage.
struct FlatBucket {
  // A run of elements of which each rank of a group finds only a share of the gradient.
  struct Share {
    Group group;
    int64_t first;
    int64_t count;
  };

  // Of a parameter in FP8: its amax, and the run of `own` that belongs to it, which may be empty.
  struct Scaled {
    Tensor amax;
    Trainable own;
  };

  ShardGroups zero() const { return routed ? ShardGroups::Experts() : ShardGroups::Dense(); }

  // What kernels work on. Where it is split or offloaded, a stand-in, which the compiler replaces
  // at each use.
  Flat whole;
  Flat kept;      // between uses
  Trainable own;  // the part that this rank updates
  bool vectors = false;
  bool routed = false;
  bool tied = false;  // the other end of the pipeline has a copy
  std::vector<Share> shares;
  std::vector<Scaled> scaled;
};

// Every rank of a stage holds the whole of a router's bias, and moves it alike.
struct RouterBias {
  int router = 0;
  Tensor values;
};

// What lasts from step to step on one rank.
struct State {
  std::vector<LogicalTensor> tensors;  // of the whole model
  std::vector<FlatBucket> buckets;
  std::vector<RouterBias> biases;
  std::vector<ShardRect> rects;
  // By the graph's parameter: its place in its bucket's `whole`.
  std::vector<Tensor> weights;
  std::vector<Tensor> gradients;
  std::vector<Tensor> amaxes;  // of those in FP8
};

// Of the parameters that this rank's layers use.
State LayOutState(const Settings& settings, const Graph& graph, const std::vector<bool>& own_layers,
                  const Groups& groups, Buffers& buffers);

}  // namespace lockstep
