#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "data/token_fields.h"
#include "graph/axis.h"
#include "graph/logical_tensor.h"

namespace lockstep {

class Buffers;
class Op;
class StepIo;
struct Instruction;

// What a kernel sees as one matrix: runs of rows of logical tensors, one below the other. Experts
// have equally many sections each.
struct Parameter {
  struct Section {
    int tensor = 0;
    int64_t first_row = 0;  // where `axis`, when whole, starts in the logical tensor
    Axis axis;
  };

  // LoRA's two parameters, by which each of this one's matrices acts as W + scale · B · A.
  struct Adapter {
    // A section of one of B's matrices: the section of W that it adds to, and that of A which it
    // multiplies.
    struct Link {
      int of_base = 0;
      int of_a = 0;
    };

    int a = 0;
    int b = 0;
    float scale = 1;
    std::vector<Link> links;
  };

  int64_t rows() const;
  int64_t size() const { return rows() * cols.size(); }
  const Axis& row_axis() const { return sections[0].axis; }
  bool has_gradient() const { return !rule && !frozen; }
  // Room for its amax, or for those of its blocks. Absent unless it is in FP8.
  Tensor NewAmax(Buffers& buffers) const;

  std::vector<Section> sections;
  Axis cols;
  DType dtype = DType::kF32;  // of the weights that kernels read
  bool in_blocks = false;     // whether they are in FP8 with an amax for each block
  int64_t matrices = 1;       // experts have one each
  int64_t padding = 0;        // rows of zeros at the end, which belong to no logical tensor
  // Whether tensor ranks that hold copies of its rows each find only a share of their gradient.
  bool partial_gradient = false;
  // For a parameter without a gradient: what moves it at each update, in place of an optimizer.
  std::function<Instruction(const Tensor& values, const StepIo& io)> rule;
  bool frozen = false;            // in all its sections, on all ranks
  bool in_nf4 = false;            // held in 4 bits, and widened to `dtype` for each use
  std::vector<Adapter> adapters;  // experts have one for each section of a matrix, and others one
};

// How the tensor-parallel ranks hold a value.
enum class Placement : uint8_t {
  kReplicated,
  kBroadcast,  // replicated, but each rank has a use of its own, so the gradient is a partial sum
  kByFeature,
  kByToken,
  kPartial,  // the value is the sum of the ranks' tensors
};

// A matrix [tokens, features] that flows between nodes.
struct ValueType {
  ValueType With(const Axis& features) const { return {dtype, rows, features}; }

  DType dtype = DType::kF32;
  int64_t rows = 0;
  Axis axis;
  Placement placement = Placement::kReplicated;
  bool needs_gradient = false;
};

// Values and parameters are indices into the Graph.
struct Node {
  // A node without parameters that a pass puts next to this one.
  Node Beside(std::shared_ptr<const Op> new_op, std::vector<int> in, std::vector<int> out) const {
    return {.op = std::move(new_op),
            .name = name,
            .layer = layer,
            .inputs = std::move(in),
            .outputs = std::move(out),
            .only_in_training = only_in_training};
  }

  std::shared_ptr<const Op> op;
  std::string name;
  int layer = 0;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<int> parameters;
  bool always_recomputed = false;
  bool only_in_training = false;
  // Under Ulysses, the node uses only this one of so many equal runs of its parameters' rows.
  int share = 0;
  int shares = 1;
};

// A named sum over a step's tokens and all ranks, such as a loss, which the host reads. It reports
// the means NAME.1, NAME.2 and so on as one, by their average.
struct Metric {
  std::string name;
  const TokenField* per = nullptr;  // counts the tokens over which the host takes the mean
  int64_t size = 1;
  int sources = 1;  // the nodes that add to it; a mean is over them too
};

// Rows of a logical tensor to which the logits of an attention's heads are proportional. QK-clip
// shrinks a head's logits by scaling its rows.
struct LogitSource {
  std::string attention;  // the name of its node
  int tensor = 0;
  int64_t first_row = 0;  // of the first head
  int64_t rows = 0;       // of each head
  int64_t stride = 0;     // from one head's first row to the next's
  int64_t heads = 0;
  float power = 1;  // of the head's factor
};

// What an op's rules see of its node.
struct Signature {
  std::vector<ValueType> inputs;
  std::vector<const Parameter*> parameters;
  ValueType hidden;  // the number format and the rows of this rank's activations
};

// The forward pass of one micro-batch. Layer 0 is what comes before the blocks, each block is a
// layer, and the last layer is what follows them.
struct Graph {
  // A copy for micro-batches of another size, with activations in `activations`.
  Graph Resized(DType activations, int64_t new_sequences, int64_t new_seq_len) const;

  Signature SignatureOf(const Node& node) const;
  // The node's parameters, and their adapters', which its op does not see.
  std::vector<int> AllParametersOf(const Node& node) const;
  // Whether the node's parameters are a teacher's.
  bool IsTeachers(const Node& node) const;
  // Whether any of the node's inputs or parameters takes a gradient.
  bool NeedsGradient(const Node& node) const;
  // The backward pass ends in that layer, since all before it is frozen.
  int FirstLayerWithGradients() const;
  const LogicalTensor& TensorOf(const Parameter& p) const { return tensors[p.sections[0].tensor]; }
  int AddValue(const ValueType& type);

  DType dtype = DType::kF32;
  int64_t sequences = 1;
  int64_t seq_len = 1;  // of one context rank
  int layers = 1;
  int64_t max_seq_len = 0;     // that learned positions allow; 0 is any
  int64_t masked_len = 0;      // of whole sequences, if their documents are masked
  bool scores_tokens = false;  // evaluation also leaves each token's loss
  int64_t predicted = 0;       // the last token's logits, if so many take the place of the loss
  int64_t scored_slices = 0;   // of the vocabulary, if their statistics take the place of the loss
  std::vector<LogicalTensor> tensors;
  std::vector<Parameter> parameters;
  std::vector<ValueType> values;
  std::vector<Node> nodes;  // in the order they run
  std::vector<const TokenField*> inputs;
  std::vector<const TokenField*> counts;  // whose sums over the global batch ops divide by
  std::vector<Metric> metrics;
  std::vector<LogitSource> logit_sources;
};

}  // namespace lockstep
