#include "compiler/autodiff.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/passes/adapters.h"
#include "compiler/passes/widen_nf4.h"
#include "graph/op.h"
#include "kernels/elementwise.h"

// A layer writes only buffers that it made, so a pipeline may be cut between any two.
namespace lockstep {
namespace {

class Autodiff : public Emitter {
 public:
  Autodiff(const Graph& graph, const EmitOptions& options)
      : Emitter(graph, options), values_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (const int input : node.inputs) {
        ++values_[input].uses;
        if (values_[input].maker->layer != node.layer) values_[input].leaves_layer = true;
      }
      for (const int output : node.outputs) values_[output].maker = &node;
    }
  }

  Tape Run() && {
    const auto nodes = static_cast<int>(graph().nodes.size());
    for (int n = 0; n < nodes; ++n) {
      if (options().training || !graph().nodes[n].only_in_training) Forward(n);
    }
    for (int n = nodes - 1; options().training && n >= 0; --n) {
      if (graph().nodes[n].layer != node().layer) mirrors_.clear();
      if (!graph().IsTeachers(graph().nodes[n])) Backward(n);
    }
    return std::move(tape());
  }

  Tensor OutputGradient() const override { return output_gradient_; }

  Tensor InputGradient(int i) override {
    if (!Input(i)) return {};
    const bool is_all = Needs(i) && values_[node().inputs[i]].uses == 1;
    if (!shares_[i]) shares_[i] = is_all ? Mirror(Input(i)) : TemporaryLike(Input(i));
    has_waste_ |= !Needs(i);
    return shares_[i];
  }

  void PassGradient(int i, const Tensor& gradient) override { shares_[i] = gradient; }

  // A frozen weight gets a sink, for the kernels that find its gradient along with others.
  Tensor WeightGradient(int i) override {
    if (!Weight(i)) return {};
    if (const Tensor& all = tape().gradients[node().parameters[i]])
      return all.Part(node().share, node().shares);
    const Tensor sink = Temporary(DType::kF32, Weight(i).rows, Weight(i).cols);
    sinks_.insert(sink.buffer);
    has_waste_ = true;
    return sink;
  }

 private:
  struct ValueFacts {
    bool MayBeOverwritten() const {
      return uses == 1 && !leaves_layer && !maker->op->keeps_output();
    }

    const Node* maker = nullptr;
    int uses = 0;
    bool leaves_layer = false;
    Tensor gradient;  // the sum of the shares so far
  };

  bool Needs(int input) const { return graph().values[node().inputs[input]].needs_gradient; }

  void Forward(int n) {
    Enter(n, Phase::kForward);
    if (node().op->in_place() && values_[node().inputs[0]].MayBeOverwritten()) {
      SetOutput(Input(0));
    } else if (!node().outputs.empty()) {
      int64_t cols = 0;
      for (const int output : node().outputs) cols += graph().values[output].axis.size();
      const ValueType& type = graph().values[node().outputs[0]];
      SetOutput(Temporary(type.dtype, type.rows, cols));
    }
    node().op->Forward(*this);
  }

  void Backward(int n) {
    Enter(n, Phase::kInputGradient);
    const auto first_instruction = std::ssize(tape().instructions);
    const auto first_buffer = static_cast<int>(tape().buffers.size());
    shares_.assign(node().inputs.size(), {});
    graph().NeedsGradient(node()) ? Gradients(n) : node().op->MetricsAlone(*this);
    if (std::exchange(has_waste_, false)) DropUnneededKernels(first_instruction, first_buffer);
  }

  void Gradients(int n) {
    output_gradient_ = GatherOutputGradient();
    node().op->InputGradient(*this);

    for (int i = 0; i < std::ssize(shares_); ++i) {
      if (!Needs(i)) continue;
      Tensor& sum = values_[node().inputs[i]].gradient;
      if (sum && shares_[i]) {
        const Tensor earlier = std::exchange(sum, TemporaryLike(sum));
        Emit(kernels::Add{.a = shares_[i], .b = earlier, .y = sum});
      } else if (shares_[i]) {
        sum = shares_[i];
      }
    }
    Enter(n, Phase::kWeightGradient);
    node().op->WeightGradient(*this);
  }

  // Dead code elimination within the current node's backward pass, which starts at that instruction
  // and made the buffers from `first_buffer` on. Communications stay, so the ranks still agree.
  void DropUnneededKernels(int64_t first_instruction, int first_buffer) {
    std::set<int> live;
    for (const int input : node().inputs) live.insert(values_[input].gradient.buffer);
    const auto is_needed = [&](const Operand& operand) {
      const int buffer = operand.tensor.buffer;
      return operand.written && !sinks_.contains(buffer) &&
             (buffer < first_buffer || live.contains(buffer));
    };
    Routine& all = tape().instructions;
    for (auto at = std::ssize(all) - 1; at >= first_instruction; --at) {
      if (all[at].kernel && std::ranges::none_of(all[at].operands, is_needed)) {
        all.erase(all.begin() + at);
        continue;
      }
      for (const Operand& operand : all[at].operands) live.insert(operand.tensor.buffer);
    }
  }

  // The same view of a second buffer. So the gradients of values that share a buffer share one too,
  // and an op that works in place going forward does so going backward.
  Tensor Mirror(Tensor tensor) {
    const auto [mirror, is_new] = mirrors_.try_emplace(tensor.buffer);
    if (is_new) mirror->second = tape().buffers.Add(tape().buffers[tensor.buffer]);
    tensor.buffer = mirror->second;
    return tensor;
  }

  Tensor GatherOutputGradient() {
    if (node().outputs.empty()) return {};
    if (node().outputs.size() == 1) return values_[node().outputs[0]].gradient;
    for (const int output : node().outputs) {
      const Tensor place = Mirror(TensorOf(output));
      const Tensor& gradient = values_[output].gradient;
      if (gradient != place) Emit(kernels::Copy{.from = gradient, .to = place});
    }
    return Mirror(Output());
  }

  std::vector<ValueFacts> values_;
  std::map<int, int> mirrors_;  // by buffer: that of its gradient in the current layer
  Tensor output_gradient_;
  std::vector<Tensor> shares_;  // of the gradient, by input of the current node
  std::set<int> sinks_;         // buffers
  bool has_waste_ = false;      // the current node has emitted a gradient that nothing needs
};

}  // namespace

Tape Differentiate(const Graph& graph, const EmitOptions& options) {
  Tape tape = Autodiff(graph, options).Run();
  ApplyAdapters(graph, tape);
  WidenNf4(graph, tape);
  return tape;
}

}  // namespace lockstep
