#include "graph/emitter.h"

#include <utility>

#include "core/hash.h"
#include "graph/op.h"
#include "kernels/elementwise.h"

namespace lockstep {

Emitter::Emitter(const Graph& graph, const LoweringOptions& options)
    : graph_(graph),
      options_(options),
      uses_(graph.values.size()),
      makers_(graph.values.size()),
      crosses_(graph.values.size()),
      values_(graph.values.size()),
      gradients_(graph.values.size()),
      outputs_(graph.nodes.size()) {
  tape_.io = StepIo(tape_.buffers, 1, graph);
  for (const Parameter& p : graph.parameters) {
    const int64_t cols = p.cols.size();
    const DType dtype = graph.TypeOf(p);
    tape_.weights.push_back(tape_.buffers.New(dtype, p.rows(), cols, Role::kWeights));
    tape_.gradients.push_back(tape_.buffers.New(DType::kF32, p.rows(), cols, Role::kGradients));
    tape_.amaxes.push_back(IsFp8(dtype) ? tape_.buffers.New(DType::kF32, 1, 1, Role::kWeights)
                                        : Tensor{});
  }
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    for (const int input : graph.nodes[n].inputs) {
      ++uses_[input];
      if (graph.nodes[makers_[input]].layer != graph.nodes[n].layer) crosses_[input] = true;
    }
    for (const int output : graph.nodes[n].outputs) makers_[output] = n;
  }
}

Tape Emitter::Run() && {
  const auto nodes = static_cast<int>(graph_.nodes.size());
  const auto ends_layer = [&](int next) {
    return next >= 0 && next < nodes && graph_.nodes[next].layer != node().layer;
  };
  for (int n = 0; n < nodes; ++n) {
    Forward(n);
    if (ends_layer(n + 1)) OwnWhatCrosses(values_, node().layer);
  }
  for (int n = nodes - 1; options_.training && n >= 0; --n) {
    Backward(n);
    if (!ends_layer(n - 1)) continue;
    Enter(n, Phase::kInputGradient);
    OwnWhatCrosses(gradients_, node().layer - 1);
    mirrors_.clear();
  }
  return std::move(tape_);
}

void Emitter::Enter(int node, Phase phase) {
  origin_ = {.phase = phase, .layer = graph_.nodes[node].layer, .node = node};
}

bool Emitter::MayOverwrite(int value) const {
  return uses_[value] == 1 && !crosses_[value] && !graph_.nodes[makers_[value]].op->keeps_output();
}

// A pipeline may be cut between any two layers. So each writes only buffers of its own, and copies
// a value or gradient that it would merely pass from one neighbour to the other.
void Emitter::OwnWhatCrosses(std::vector<Tensor>& by_value, int maker_layer) {
  for (int n = origin_.node; n >= 0 && graph_.nodes[n].layer >= maker_layer; --n) {
    if (graph_.nodes[n].layer != maker_layer) continue;
    for (const int value : graph_.nodes[n].outputs) {
      Tensor& tensor = by_value[value];
      if (!crosses_[value] || tensor.buffer >= first_own_buffer_) continue;
      const Tensor passed = std::exchange(tensor, TemporaryLike(tensor));
      Emit(kernels::Copy{.from = passed, .to = tensor});
    }
  }
  first_own_buffer_ = static_cast<int>(tape_.buffers.size());
}

void Emitter::Forward(int n) {
  Enter(n, Phase::kForward);
  if (node().op->in_place() && MayOverwrite(node().inputs[0])) {
    SetOutput(Input(0));
  } else if (!node().outputs.empty()) {
    int64_t cols = 0;
    for (const int output : node().outputs) cols += graph_.values[output].axis.size();
    const ValueType& type = graph_.values[node().outputs[0]];
    SetOutput(Temporary(type.dtype, type.rows, cols));
  }
  node().op->Forward(*this);
}

void Emitter::SetOutput(const Tensor& tensor) {
  outputs_[origin_.node] = tensor;
  int64_t first = 0;
  for (const int output : node().outputs) {
    values_[output] = tensor.Cols(first, graph_.values[output].axis.size());
    first += values_[output].cols;
  }
}

void Emitter::Backward(int n) {
  Enter(n, Phase::kInputGradient);
  if (Output().dtype == DType::kI32) return;
  output_gradient_ = GatherOutputGradient();
  shares_.assign(node().inputs.size(), {});
  node().op->InputGradient(*this);

  for (size_t i = 0; i < shares_.size(); ++i) {
    Tensor& sum = gradients_[node().inputs[i]];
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
Tensor Emitter::Mirror(Tensor tensor) {
  const auto [mirror, is_new] = mirrors_.try_emplace(tensor.buffer);
  if (is_new) mirror->second = tape_.buffers.Add(tape_.buffers[tensor.buffer]);
  tensor.buffer = mirror->second;
  return tensor;
}

Tensor Emitter::GatherOutputGradient() {
  for (const int output : node().outputs) LS_CHECK(gradients_[output] && "an output is unused");
  if (node().outputs.empty()) return {};
  if (node().outputs.size() == 1) return gradients_[node().outputs[0]];
  for (const int output : node().outputs) {
    const Tensor place = Mirror(values_[output]);
    if (gradients_[output] != place) Emit(kernels::Copy{.from = gradients_[output], .to = place});
  }
  return Mirror(Output());
}

Tensor Emitter::InputGradient(int i) {
  if (Input(i) && !shares_[i]) {
    shares_[i] = uses_[node().inputs[i]] == 1 ? Mirror(Input(i)) : TemporaryLike(Input(i));
  }
  return Input(i) ? shares_[i] : Tensor{};
}

void Emitter::PassGradient(int i, const Tensor& gradient) { shares_[i] = gradient; }

Tensor Emitter::Input(int i) const {
  return i < std::ssize(node().inputs) ? values_[node().inputs[i]] : Tensor{};
}

Tensor Emitter::Weight(int i) const {
  return i < std::ssize(node().parameters) ? tape_.weights[node().parameters[i]] : Tensor{};
}

Tensor Emitter::WeightGradient(int i) const {
  return Weight(i) ? tape_.gradients[node().parameters[i]] : Tensor{};
}

Tensor Emitter::Temporary(DType dtype, int64_t rows, int64_t cols, Role role) {
  return tape_.buffers.New(dtype, rows, cols, role);
}

Tensor Emitter::TemporaryLike(const Tensor& t) {
  return PartlyFilled(Temporary(t.dtype, t.rows, t.cols), t ? tape_.buffers[t.buffer].fill : 1);
}

Tensor Emitter::PartlyFilled(const Tensor& t, double fill) {
  tape_.buffers[t.buffer].fill = fill;
  return t;
}

uint64_t Emitter::RandomKey() const { return Hash(node().name, options_.seed); }

void Emitter::Emit(Instruction instruction) {
  instruction.origin = origin_;
  tape_.instructions.push_back(std::move(instruction));
}

Tape Differentiate(const Graph& graph, const LoweringOptions& options) {
  return Emitter(graph, options).Run();
}

}  // namespace lockstep
