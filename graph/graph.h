#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace lockstep {

class Op;

// A named dimension: `count` things, each `width` elements wide. After placement it describes
// this rank's share, which starts at thing `first` of `total`.
struct Axis {
  enum Kind : uint8_t { kPlain, kHeads, kKvHeads, kFfn, kVocab, kExpertFfn };

  static Axis Plain(int64_t width) { return {kPlain, 1, width, 1}; }
  static Axis Heads(int64_t count, int64_t width) { return {kHeads, count, width, count}; }
  static Axis KvHeads(int64_t count, int64_t width) { return {kKvHeads, count, width, count}; }
  static Axis Ffn(int64_t count) { return {kFfn, count, 1, count}; }
  static Axis ExpertFfn(int64_t count) { return {kExpertFfn, count, 1, count}; }
  static Axis Vocab(int64_t count) { return {kVocab, count, 1, count}; }

  int64_t size() const { return count * width; }
  int64_t start() const { return first * width; }
  // To share `index` of `shares`, which differ by at most one. With fewer things than shares,
  // neighbours hold copies of one.
  void Narrow(int64_t index, int64_t shares);

  Kind kind = kPlain;
  int64_t count = 0;
  int64_t width = 0;
  int64_t total = 0;
  int64_t first = 0;
};

// A weight as Hugging Face names and stores it, whatever the layout.
struct LogicalTensor {
  enum Form : uint8_t {
    kVector,      // [rows]
    kMatrix,      // [rows, cols]
    kTransposed,  // [cols, rows] in files, as GPT-2's linears are
  };

  int64_t size() const { return rows * cols; }
  std::vector<int64_t> StoredShape() const {
    if (form == kVector) return {rows};
    return form == kMatrix ? std::vector{rows, cols} : std::vector{cols, rows};
  }

  std::string name;
  Form form = kMatrix;
  int64_t rows = 0;
  int64_t cols = 0;
  float mean = 0;  // of the initial values
  float stddev = 0;
  int layer = 0;  // where it is first used
};

// What a kernel sees as one matrix: runs of rows of logical tensors, one below the other.
struct Parameter {
  enum Kind : uint8_t {
    kDense,
    kLinear,      // the matrix of a block's linear, which may be in FP8
    kExperts,     // equally many sections for each expert
    kRouterBias,  // has no gradient, and stays in f32
  };
  struct Section {
    int tensor = 0;
    int64_t first_row = 0;  // where `axis`, when whole, starts in the logical tensor
    Axis axis;
  };

  int64_t rows() const;

  std::vector<Section> sections;
  Axis cols;
  int64_t padding = 0;  // rows of zeros at the end, which belong to no logical tensor
  // Whether tensor ranks that hold copies of its rows each find only a share of their gradient.
  bool partial_gradient = false;
  Kind kind = kDense;
  int router = 0;  // of a bias: which of the graph's routers it serves
};

// A matrix [tokens, features] that flows between nodes.
struct ValueType {
  DType dtype = DType::kF32;
  int64_t rows = 0;
  Axis axis;
};

// Values and parameters are indices into the Graph.
struct Node {
  std::shared_ptr<const Op> op;
  std::string name;
  int layer = 0;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<int> parameters;
};

// The forward pass of one micro-batch. Layer 0 is what comes before the blocks, each block is a
// layer, and the last layer is what follows them.
struct Graph {
  DType dtype = DType::kF32;
  bool fp8 = false;
  int64_t sequences = 0;
  int64_t seq_len = 0;
  int layers = 1;
  int routers = 0;
  int64_t experts = 0;     // of each router
  int64_t masked_len = 0;  // of whole sequences, if their documents are masked
  bool layer_norms = false;
  int64_t predicted = 0;  // the last token's logits, if so many take the place of the loss
  std::vector<LogicalTensor> tensors;
  std::vector<Parameter> parameters;
  std::vector<ValueType> values;
  std::vector<Node> nodes;  // in the order they run

  // Of the weights that kernels read.
  DType TypeOf(const Parameter& parameter) const;
};

}  // namespace lockstep
