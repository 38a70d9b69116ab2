#include "parallel/tensor/tensor_parallel.h"

#include <algorithm>
#include <utility>

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/elementwise.h"

// The tokens are cut into `pieces` runs, and under sequence parallelism a rank owns its share of
// each run. So each piece of a collective is contiguous on both sides.
namespace lockstep {
namespace {

class BorderOp : public Op {
 public:
  explicit BorderOp(const TensorOptions& options) : options_(options) {}

 protected:
  void InPieces(Emitter& e, Collective collective, const Tensor& in, const Tensor& out) const {
    for (int64_t i = 0; i < options_.pieces; ++i) {
      e.Emit(Instruction::Of(collective, Group::kTensor, in.Part(i, options_.pieces),
                             out.Part(i, options_.pieces)));
    }
  }
  Collective Sum() const {
    return options_.sequence ? Collective::kReduceScatter : Collective::kAllReduce;
  }
  const TensorOptions& options() const { return options_; }

 private:
  TensorOptions options_;
};

// Gives a split node all tokens of a value, and sums the ranks' shares of its gradient.
class EnterOp : public BorderOp {
 public:
  using BorderOp::BorderOp;

  void Forward(Emitter& e) const override {
    if (!options().sequence) return e.SetOutput(e.Input(0));
    InPieces(e, Collective::kAllGather, e.Input(0), e.Output());
  }
  void InputGradient(Emitter& e) const override {
    InPieces(e, Sum(), e.OutputGradient(), e.InputGradient(0));
  }
  // To save what was gathered would undo sequence parallelism's saving.
  Recompute recomputed_from() const override { return Recompute::kNone; }
};

// Sums the ranks' shares of a split node's output.
class LeaveOp : public BorderOp {
 public:
  using BorderOp::BorderOp;

  void Forward(Emitter& e) const override { InPieces(e, Sum(), e.Input(0), e.Output()); }
  void InputGradient(Emitter& e) const override {
    if (!options().sequence) return e.PassGradient(0, e.OutputGradient());
    InPieces(e, Collective::kAllGather, e.OutputGradient(), e.InputGradient(0));
  }
  bool in_place() const override { return !options().sequence; }
};

// This rank's share of a field of the tokens.
class OwnTokensOp : public BorderOp {
 public:
  using BorderOp::BorderOp;

  void Forward(Emitter& e) const override {
    const auto& [ranks, sequence, pieces] = options();
    if (pieces == 1) return e.SetOutput(e.Input(0).Part(ranks.index, ranks.size));
    const int64_t own = e.Output().rows / pieces;
    e.Emit(kernels::Copy{e.Input(0).Reshaped(pieces, own * ranks.size).Cols(own * ranks.index, own),
                         e.Output().Reshaped(pieces, own)});
  }
};

// Where the tensor ranks hold the same tokens, experts should see each only once. This takes the
// rank's share of a value, and the next joins the shares again.
class TakeShareOp : public Op {
 public:
  void Forward(Emitter& e) const override {
    e.SetOutput(e.options().groups.OwnPart(Group::kTensor, e.Input(0)));
  }
  void InputGradient(Emitter& e) const override {
    e.Emit(Instruction::Of(Collective::kAllGather, Group::kTensor, e.OutputGradient(),
                           e.InputGradient(0)));
  }
};

class JoinSharesOp : public Op {
 public:
  void Forward(Emitter& e) const override {
    e.Emit(Instruction::Of(Collective::kAllGather, Group::kTensor, e.Input(0), e.Output()));
  }
  void InputGradient(Emitter& e) const override {
    e.PassGradient(0, e.options().groups.OwnPart(Group::kTensor, e.OutputGradient()));
  }
};

bool IsShared(const Axis& axis) {
  return axis.kind != Axis::kPlain && axis.kind != Axis::kExpertFfn;
}

void Share(const Membership& ranks, Axis& axis) {
  if (IsShared(axis)) axis.Narrow(ranks.index, ranks.size);
}

class Splitter {
 public:
  Splitter(const TensorOptions& options, Graph& graph)
      : options_(options),
        graph_(graph),
        all_rows_(graph.sequences * graph.seq_len),
        own_rows_(options.sequence ? all_rows_ / options.ranks.size : all_rows_) {}

  void Run() {
    for (ValueType& value : graph_.values) Share(options_.ranks, value.axis);
    for (Parameter& parameter : graph_.parameters) {
      Share(options_.ranks, parameter.cols);
      for (Parameter::Section& section : parameter.sections) Share(options_.ranks, section.axis);
    }
    for (const Node& node : std::exchange(graph_.nodes, {})) {
      const bool split = IsSplit(node);
      const bool routed = std::ranges::any_of(
          node.parameters, [&](int p) { return graph_.parameters[p].kind == Parameter::kExperts; });
      for (const int p : node.parameters) {
        graph_.parameters[p].partial_gradient = split || routed || options_.sequence;
      }
      if (routed && !options_.sequence) {
        AddOnShares(node);
      } else {
        split ? AddSplit(node) : AddWhole(node);
      }
    }
  }

 private:
  bool IsTokens(int value) const { return graph_.values[value].dtype == DType::kI32; }
  bool IsPlain(int value) const { return graph_.values[value].axis.kind == Axis::kPlain; }

  bool IsSplit(const Node& node) const {
    const auto plain = [&](int value) { return IsPlain(value); };
    return !std::ranges::all_of(node.inputs, plain) || !std::ranges::all_of(node.outputs, plain) ||
           std::ranges::any_of(node.parameters, [&](int p) {
             return IsShared(graph_.parameters[p].sections[0].axis);
           });
  }

  int CopyOf(int value, int64_t rows) {
    ValueType type = graph_.values[value];
    type.rows = rows;
    graph_.values.push_back(type);
    return static_cast<int>(graph_.values.size()) - 1;
  }

  template <class Border>
  Node Between(const Node& neighbour, int input, int output) const {
    return {std::make_shared<Border>(options_), neighbour.name, neighbour.layer, {input}, {output}};
  }

  void AddSplit(Node node) {
    for (int& input : node.inputs) {
      if (!IsPlain(input) || IsTokens(input)) continue;
      const int outside = std::exchange(input, CopyOf(input, all_rows_));
      graph_.nodes.push_back(Between<EnterOp>(node, outside, input));
    }
    std::vector<Node> after;
    for (int& output : node.outputs) {
      if (!IsPlain(output)) continue;
      const int outside = std::exchange(output, CopyOf(output, all_rows_));
      graph_.values[outside].rows = own_rows_;
      after.push_back(Between<LeaveOp>(node, output, outside));
    }
    graph_.nodes.push_back(node);
    graph_.nodes.insert(graph_.nodes.end(), after.begin(), after.end());
  }

  void AddOnShares(Node node) {
    const int64_t rows = all_rows_ / options_.ranks.size;
    for (int& input : node.inputs) {
      const int all = std::exchange(input, CopyOf(input, rows));
      graph_.nodes.push_back(
          {std::make_shared<TakeShareOp>(), node.name, node.layer, {all}, {input}});
    }
    const int all = std::exchange(node.outputs[0], CopyOf(node.outputs[0], rows));
    graph_.nodes.push_back(node);
    graph_.nodes.push_back(
        {std::make_shared<JoinSharesOp>(), node.name, node.layer, node.outputs, {all}});
  }

  void AddWhole(Node node) {
    for (int& input : node.inputs) {
      if (!options_.sequence || !IsTokens(input)) continue;
      const int all = std::exchange(input, CopyOf(input, own_rows_));
      graph_.nodes.push_back(Between<OwnTokensOp>(node, all, input));
    }
    for (const int output : node.outputs) {
      if (!IsTokens(output)) graph_.values[output].rows = own_rows_;
    }
    graph_.nodes.push_back(node);
  }

  const TensorOptions& options_;
  Graph& graph_;
  int64_t all_rows_;
  int64_t own_rows_;
};

}  // namespace

void SplitTensors(const TensorOptions& options, Graph& graph) {
  if (options.ranks.size > 1) Splitter(options, graph).Run();
}

}  // namespace lockstep
