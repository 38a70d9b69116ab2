#include "graph/graph.h"

#include <algorithm>

#include "graph/buffer.h"
#include "kernels/fp8_blocks.h"

namespace lockstep {

Tensor Parameter::NewAmax(Buffers& buffers) const {
  if (!IsFp8(dtype)) return {};
  if (!in_blocks) return buffers.New(DType::kF32, 1, 1, Role::kWeights);
  return buffers.New(DType::kF32, matrices * kernels::Blocks(rows() / matrices),
                     kernels::Blocks(cols.size()), Role::kWeights);
}

int64_t Parameter::rows() const {
  int64_t sum = padding;
  for (const Section& section : sections) sum += section.axis.size();
  return sum;
}

Graph Graph::Resized(DType activations, int64_t new_sequences, int64_t new_seq_len) const {
  Graph graph = *this;
  graph.dtype = activations;
  graph.sequences = new_sequences;
  graph.seq_len = new_seq_len;
  for (ValueType& value : graph.values) {
    value.rows = new_sequences * new_seq_len;
    if (value.dtype == dtype) value.dtype = activations;
  }
  return graph;
}

Signature Graph::SignatureOf(const Node& node) const {
  Signature signature = {.hidden = {dtype, sequences * seq_len}};
  for (const int value : node.inputs) signature.inputs.push_back(values[value]);
  for (const int p : node.parameters) signature.parameters.push_back(&parameters[p]);
  if (!node.inputs.empty()) signature.hidden.rows = signature.inputs[0].rows;
  return signature;
}

std::vector<int> Graph::AllParametersOf(const Node& node) const {
  std::vector<int> all = node.parameters;
  for (const int p : node.parameters) {
    for (const Parameter::Adapter& adapter : parameters[p].adapters)
      all.insert(all.end(), {adapter.a, adapter.b});
  }
  return all;
}

bool Graph::IsTeachers(const Node& node) const {
  return !node.parameters.empty() &&
         TensorOf(parameters[node.parameters[0]]).owner == LogicalTensor::kTeacher;
}

bool Graph::NeedsGradient(const Node& node) const {
  return std::ranges::any_of(node.inputs, [&](int v) { return values[v].needs_gradient; }) ||
         std::ranges::any_of(AllParametersOf(node),
                             [&](int p) { return parameters[p].has_gradient(); });
}

int Graph::FirstLayerWithGradients() const {
  const auto first = std::ranges::find_if(nodes, [&](const Node& n) { return NeedsGradient(n); });
  return first == nodes.end() ? layers : first->layer;
}

int Graph::AddValue(const ValueType& type) {
  values.push_back(type);
  return static_cast<int>(values.size()) - 1;
}

}  // namespace lockstep
