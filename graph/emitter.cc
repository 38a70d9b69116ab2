#include "graph/emitter.h"

#include <utility>

#include "core/hash.h"

namespace lockstep {

Emitter::Emitter(const Graph& graph, const EmitOptions& options)
    : graph_(graph), options_(options), values_(graph.values.size()), outputs_(graph.nodes.size()) {
  Buffers& buffers = tape_.buffers;
  tape_.io = StepIo(buffers, 1, graph);
  for (const Parameter& p : graph.parameters) {
    const Tensor weights = buffers.New(p.dtype, p.rows(), p.cols.size(), Role::kWeights);
    tape_.weights.push_back(weights);
    // The GEMM of an adapted weight's gradient shows where those of its adapters belong.
    tape_.gradients.push_back(
        p.has_gradient() || !p.adapters.empty()
            ? buffers.New(DType::kF32, weights.rows, weights.cols, Role::kGradients)
            : Tensor{});
    tape_.amaxes.push_back(p.NewAmax(buffers));
  }
}

void Emitter::Enter(int node, Phase phase) {
  origin_ = {.phase = phase, .layer = graph_.nodes[node].layer, .node = node};
}

void Emitter::SetOutput(const Tensor& tensor) {
  outputs_[origin_.node] = tensor;
  int64_t first = 0;
  for (const int output : node().outputs) {
    values_[output] = tensor.Cols(first, graph_.values[output].axis.size());
    first += values_[output].cols;
  }
}

Tensor Emitter::Input(int i) const {
  return i < std::ssize(node().inputs) ? values_[node().inputs[i]] : Tensor{};
}

Tensor Emitter::Weight(int i) const {
  return i < std::ssize(node().parameters)
             ? tape_.weights[node().parameters[i]].Part(node().share, node().shares)
             : Tensor{};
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

const Membership& Emitter::RanksAlong(const Axis& axis) const {
  LS_CHECK(axis.tensor_parallel());
  return options_.groups[Group::kTensor];
}

void Emitter::AllGather(const Axis& axis, const Tensor& all) {
  const Membership& ranks = RanksAlong(axis);
  Emit(Instruction::AllGather(Group::kTensor, all.Part(ranks.index, ranks.size), all));
}

void Emitter::AllReduce(const Axis& axis, const Tensor& tensor) {
  if (RanksAlong(axis).size > 1) Emit(Instruction::AllReduce(Group::kTensor, tensor));
}

void Emitter::AllReduceOverTokens(const Tensor& tensor) {
  if (InputPlacement(0) == Placement::kByToken)
    Emit(Instruction::AllReduce(Group::kTensor, tensor));
  if (options_.groups[Group::kContext].size > 1)
    Emit(Instruction::AllReduce(Group::kContext, tensor));
}

void Emitter::Emit(Instruction instruction) {
  const bool deferrable = instruction.origin.phase == Phase::kWeightGradient;
  instruction.origin = origin_;
  if (deferrable) instruction.origin.phase = Phase::kWeightGradient;
  tape_.instructions.push_back(std::move(instruction));
}

}  // namespace lockstep
