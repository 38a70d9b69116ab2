#pragma once

#include <any>
#include <map>
#include <typeindex>
#include <vector>

#include "config/enums.h"
#include "graph/graph.h"
#include "graph/tape.h"

namespace lockstep {

struct EmitOptions {
  bool training = true;  // false leaves out dropout and the backward pass
  bool deterministic = false;
  uint64_t seed = 0;
  int64_t loss_chunk = 1;  // tokens
  Groups groups;
  bool fixed_routing = false;        // as in CompileOptions
  std::vector<Recompute> recompute;  // by layer; empty is none
};

// What an Op sees while it emits its instructions. Indices count the current node's own inputs,
// outputs and parameters. A node's outputs lie side by side in one buffer, as do their gradients.
// compiler/autodiff walks the nodes.
class Emitter {
 public:
  virtual ~Emitter() = default;

  const EmitOptions& options() const { return options_; }
  const StepIo& io() const { return tape_.io; }
  int64_t sequences() const { return graph_.sequences; }
  // The length of a whole sequence, however context ranks split it.
  int64_t seq_len() const { return graph_.seq_len * options_.groups[Group::kContext].size; }
  // The activation checkpointing of this node's layer.
  Recompute recompute() const {
    return options_.recompute.empty() ? Recompute::kNone : options_.recompute[origin_.layer];
  }
  // The key of this node's random values: a function of the seed and the node's name.
  uint64_t RandomKey() const;

  const Axis& InputAxis(int i) const { return graph_.values[node().inputs[i]].axis; }
  Placement InputPlacement(int i) const { return graph_.values[node().inputs[i]].placement; }
  const Axis& RowAxis(int i) const { return graph_.parameters[node().parameters[i]].row_axis(); }

  // An input or weight that the node does not have is absent.
  Tensor Input(int i) const;
  Tensor Weight(int i) const;
  // Absent unless that weight is in FP8.
  Tensor Amax(int i) const { return tape_.amaxes[node().parameters[i]]; }
  Tensor Output() const { return outputs_[origin_.node]; }
  // Makes the output an existing tensor.
  void SetOutput(const Tensor& tensor);

  Tensor Temporary(DType dtype, int64_t rows, int64_t cols, Role role = Role::kPassing);
  Tensor TemporaryLike(const Tensor& t);
  // Notes the share of its buffer that is likely to be in use.
  Tensor PartlyFilled(const Tensor& t, double fill);
  // Hands something from the forward pass to the gradients: the node's one T, made at the first
  // call.
  template <class T>
  T& Memo() {
    std::any& memo = memos_[{origin_.node, typeid(T)}];
    return memo.has_value() ? std::any_cast<T&>(memo) : memo.emplace<T>();
  }

  virtual Tensor OutputGradient() const = 0;
  // Where to write this node's share of an input's gradient. An op emits all its gradients, and
  // autodiff drops the kernels of those that nothing needs.
  virtual Tensor InputGradient(int i) = 0;
  // Says that an existing tensor is that share.
  virtual void PassGradient(int i, const Tensor& gradient) = 0;
  // The step's running sum, in f32.
  virtual Tensor WeightGradient(int i) = 0;

  // An op that must hear from other ranks names the axis that they split, and never their group.
  const Membership& RanksAlong(const Axis& axis) const;
  // `all` has equally many rows for each of those ranks, and this rank has written its own.
  void AllGather(const Axis& axis, const Tensor& all);
  void AllReduce(const Axis& axis, const Tensor& tensor);
  // Sums over all ranks that split the node's sequences.
  void AllReduceOverTokens(const Tensor& tensor);

  // An instruction whose origin has Phase::kWeightGradient keeps that, so a schedule may defer it.
  void Emit(Instruction instruction);
  template <class K>
  void Emit(K kernel) {
    if constexpr (requires { kernel.deterministic; }) kernel.deterministic = options_.deterministic;
    Emit(Instruction::Of(kernel));
  }

 protected:
  Emitter(const Graph& graph, const EmitOptions& options);

  const Graph& graph() const { return graph_; }
  const Node& node() const { return graph_.nodes[origin_.node]; }
  Tape& tape() { return tape_; }
  const Tensor& TensorOf(int value) const { return values_[value]; }
  // What is emitted from now on serves that pass of that node.
  void Enter(int node, Phase phase);

 private:
  const Graph& graph_;
  const EmitOptions& options_;
  Tape tape_;
  Origin origin_;
  std::vector<Tensor> values_;
  std::vector<Tensor> outputs_;  // by node
  std::map<std::pair<int, std::type_index>, std::any> memos_;
};

}  // namespace lockstep
