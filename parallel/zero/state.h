#pragma once

#include <array>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "dist/mesh.h"
#include "graph/buffer.h"
#include "graph/graph.h"
#include "optim/policy.h"

// A bucket's parameters lie end to end, and ZeRO cuts that run into equal shards wherever the cuts
// fall. Here rank 1 of 3 updates the end of one row of q_proj, its last row, and a part of k_proj:
//
//   whole   | q_proj row 0 | row 1      | row 2      | k_proj row 0 | row 1      | padding |
//   shards  | rank 0             | rank 1                     | rank 2                     |
//   rects                        | rect | rect       | rect   |
//
// The shards nest: `own`, which has the masters and the optimizer's slots, lies within the
// gradients that the rank keeps, and those within its weights. Where gradients are summed in f64,
// those of `own` are still f32, and take the first half of their sums' place.
namespace lockstep {

// A rectangle of a logical tensor that this rank updates, row after row.
struct ShardRect {
  // One of the views in `state`, as a matrix.
  Tensor Of(const StateView& view) const { return view(state).Reshaped(rows, cols); }

  // The run of `count` elements from `first` on, clipped to this rect, as up to three rects: the
  // end of a row, whole rows, and a start. They keep this one's views.
  std::vector<ShardRect> Cut(int64_t first, int64_t count) const;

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
  int bucket = -1;       // none for an Untrained parameter
  // If its optimizer needs whole matrices: the rows of the tensor that make up the one it is in.
  int64_t matrix_first_row = 0;
  int64_t matrix_rows = 0;
  // What a compressor keeps for it on this node. The warm start stands for its first rows.
  Tensor residual;
  Tensor warm_start;
};

// A rectangle of a fixed tensor, and the run of it that this rank reads from the tensor's files.
struct FixedRect {
  int tensor = 0;
  int64_t first_row = 0;
  int64_t first_col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t first = 0;  // the element of the rectangle, as it is held, at which `weights` start
  Tensor weights;     // in NF4, the words of kernels/nf4.h
};

// A rank's share, before ZeRO cuts it, of a matrix that its optimizer needs whole.
struct MatrixShare {
  ShardRect rect;     // without views
  int64_t at = 0;     // the element of its bucket at which it starts
  int64_t shard = 0;  // the elements of that bucket that one rank updates
};
using MatrixId = std::pair<int, int64_t>;  // the tensor, and the matrix's first row in it
using MatrixShares = std::map<MatrixId, MatrixShare>;

// Flat views of a bucket's weights and gradients, or of this rank's part of each.
struct Flat {
  Tensor weights;
  Tensor gradients;
};

// Parameters that are gathered and reduced together, end to end in flat buffers: the matrices of a
// layer, those of them in FP8, its experts, a vocabulary table, or all the vectors of a stage.
// Frozen parameters have buckets of their own, without gradients or slots. Frozen sections of
// another parameter, such as one expert's, have room in its gradient, which their rects leave out.
struct FlatBucket {
  // A run of elements of which each rank of a group finds only a share of the gradient.
  struct Share {
    Group group;
    int64_t first;
    int64_t count;
  };

  // A parameter in FP8: its amax, and the run of `own` that belongs to it, which may be empty.
  struct Scaled {
    Tensor amax;
    Trainable own;
    // If it is in blocks: the element of it at which that run starts, and its matrices' sizes.
    int64_t first = 0;
    int64_t rows = 0;
    int64_t cols = 0;
  };

  ShardGroups zero() const { return routed ? ShardGroups::Experts() : ShardGroups::Dense(); }
  // Some of `own`, whole, or if it is offloaded, in the runs in which it passes through the device.
  std::vector<Trainable> RunsOf(const Trainable& part, const Buffers& buffers) const;

  // What kernels work on. Where it is split or offloaded, a stand-in, which the compiler replaces
  // at each use.
  Flat whole;
  Flat kept;                     // between uses
  Trainable own;                 // the part that this rank updates; it has slots only with `policy`
  std::optional<Policy> policy;  // if one kernel can update all its tensors
  std::vector<Tensor> slots;     // the buffers of all optimizer state
  bool vectors = false;
  bool routed = false;
  bool in_blocks = false;
  bool frozen = false;
  bool fixed = false;       // frozen, and without masters
  bool tied = false;        // the other end of the pipeline has a copy
  bool compressed = false;  // its replicas do not sum its gradients themselves
  std::vector<Share> shares;
  std::vector<Scaled> scaled;
};

// A parameter that no optimizer trains. Every rank of its stage holds all of it, and moves it
// alike.
struct Untrained {
  Tensor values;
  decltype(Parameter::rule) rule;  // null if it is frozen
};

// One slot of one whole matrix.
struct MatrixState {
  MatrixId matrix;
  MatrixSlot slot;
  Tensor values;  // only on the rank that transforms the matrix
};

// What lasts from step to step on one rank.
struct State {
  std::vector<LogicalTensor> tensors;  // of the whole model
  std::vector<Policy> policies;        // by tensor
  std::vector<FlatBucket> buckets;
  std::vector<Untrained> untrained;
  std::vector<ShardRect> rects;
  std::vector<FixedRect> fixed;
  MatrixShares matrices;
  std::vector<MatrixState> matrix_states;  // of the whole model, in the order of their matrices
  std::map<MatrixId, Tensor> stack_rooms;  // with all slots of an own stack, by its first matrix
  std::vector<Tensor> unshared;            // the buffers of state that has no replica
  // Under compression, the nodes that keep residuals of dense and of routed tensors, and else 0.
  std::array<int, 2> nodes{};
  bool warm_starts = false;
  // By the graph's parameter: its place in its bucket's `whole`.
  std::vector<Tensor> weights;
  std::vector<Tensor> gradients;
  std::vector<Tensor> amaxes;  // of those in FP8
};

// The key of the random values for a tensor's rows from `first_row` on.
uint64_t RandomKeyOfRows(const LogicalTensor& tensor, int64_t first_row, uint64_t seed);

// Lays out the parameters that this rank's layers use. Their gradients are summed in `sums`.
State LayOutState(const Graph& graph, const std::vector<Policy>& policies,
                  const std::vector<bool>& own_layers, const Groups& groups,
                  const MemorySettings& memory, Buffers& buffers, DType sums = DType::kF32);

}  // namespace lockstep
