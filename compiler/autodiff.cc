#include "compiler/autodiff.h"

#include <utility>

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
      Backward(n);
    }
    return std::move(tape());
  }

  Tensor OutputGradient() const override { return output_gradient_; }

  Tensor InputGradient(int i) override {
    if (!Input(i)) return {};
    if (!shares_[i])
      shares_[i] = values_[node().inputs[i]].uses == 1 ? Mirror(Input(i)) : TemporaryLike(Input(i));
    return shares_[i];
  }

  void PassGradient(int i, const Tensor& gradient) override { shares_[i] = gradient; }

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
    if (!node().outputs.empty() && !graph().values[node().outputs[0]].needs_gradient) return;
    output_gradient_ = GatherOutputGradient();
    shares_.assign(node().inputs.size(), {});
    node().op->InputGradient(*this);

    for (size_t i = 0; i < shares_.size(); ++i) {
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
};

}  // namespace

Tape Differentiate(const Graph& graph, const EmitOptions& options) {
  return Autodiff(graph, options).Run();
}

}  // namespace lockstep
