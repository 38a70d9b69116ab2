#pragma once

#include <any>
#include <map>
#include <typeindex>
#include <vector>

#include "graph/tape.h"

namespace lockstep {

// What an Op sees while it emits its instructions. Indices count the current node's own inputs,
// outputs and parameters. A node's outputs lie side by side in one buffer, as do their gradients.
class Emitter {
 public:
  Emitter(const Graph& graph, const LoweringOptions& options);
  Tape Run() &&;

  const LoweringOptions& options() const { return options_; }
  const StepIo& io() const { return tape_.io; }
  int64_t sequences() const { return graph_.sequences; }
  // Of one context rank.
  int64_t seq_len() const { return graph_.seq_len; }
  int routers() const { return graph_.routers; }
  // For this node's random values: a function of the seed and the node's name.
  uint64_t RandomKey() const;

  const Axis& InputAxis(int i) const { return graph_.values[node().inputs[i]].axis; }
  const Axis& RowAxis(int i) const {
    return graph_.parameters[node().parameters[i]].sections[0].axis;
  }

  // Absent where the node has no such input or parameter.
  Tensor Input(int i) const;
  Tensor Weight(int i) const;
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

  Tensor OutputGradient() const { return output_gradient_; }
  // Where to write this node's share of an input's gradient.
  Tensor InputGradient(int i);
  // Says that an existing tensor is that share.
  void PassGradient(int i, const Tensor& gradient);
  // The step's running sum, in f32.
  Tensor WeightGradient(int i) const;

  void Emit(Instruction instruction);
  template <class K>
  void Emit(K kernel) {
    if constexpr (requires { kernel.deterministic; }) kernel.deterministic = options_.deterministic;
    Emit(Instruction::Of(kernel));
  }

 private:
  const Node& node() const { return graph_.nodes[origin_.node]; }
  void Enter(int node, Phase phase);
  void Forward(int node);
  void Backward(int node);
  bool MayOverwrite(int value) const;
  void OwnWhatCrosses(std::vector<Tensor>& by_value, int maker_layer);
  Tensor Mirror(Tensor tensor);
  Tensor GatherOutputGradient();

  const Graph& graph_;
  const LoweringOptions& options_;
  Tape tape_;
  Origin origin_;

  std::vector<int> uses_;      // by value
  std::vector<int> makers_;    // nodes
  std::vector<bool> crosses_;  // whether the next layer uses it
  std::vector<Tensor> values_;
  std::vector<Tensor> gradients_;
  std::vector<Tensor> outputs_;  // by node
  std::map<std::pair<int, std::type_index>, std::any> memos_;
  std::map<int, int> mirrors_;  // by buffer: that of its gradient in the current layer
  int first_own_buffer_ = 0;    // of the current layer's pass

  Tensor output_gradient_;
  std::vector<Tensor> shares_;  // by input of the current node
};

}  // namespace lockstep
