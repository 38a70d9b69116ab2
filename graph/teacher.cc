#include "graph/teacher.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "data/token_fields.h"
#include "graph/op.h"
#include "graph/ops/distillation.h"
#include "graph/ops/table.h"

namespace lockstep {
namespace {

bool IsNextTokenLoss(const Node& node) {
  return node.op->loss() != nullptr && !node.only_in_training;
}

// Gives the teacher the numbers and names that it has behind the student's.
void RenumberBehind(const Graph& student, std::span<const int64_t> hosts, Graph& teacher) {
  std::vector<int> layers = {0};
  for (const int64_t block : hosts) layers.push_back(static_cast<int>(block) + 1);
  layers.resize(teacher.layers, student.layers - 1);
  const auto shift = [](std::vector<int>& indices, size_t by) {
    for (int& index : indices) index += static_cast<int>(by);
  };

  for (LogicalTensor& tensor : teacher.tensors) {
    tensor.name.insert(0, kTeacherPrefix);
    tensor.layer = layers[tensor.layer];
    tensor.owner = LogicalTensor::kTeacher;
  }
  for (Parameter& parameter : teacher.parameters) {
    for (Parameter::Section& section : parameter.sections)
      section.tensor += static_cast<int>(student.tensors.size());
  }
  for (Node& node : teacher.nodes) {
    node.name.insert(0, kTeacherPrefix);
    node.layer = layers[node.layer];
    node.only_in_training = true;
    shift(node.inputs, student.values.size());
    shift(node.outputs, student.values.size());
    shift(node.parameters, student.parameters.size());
  }
}

}  // namespace

void AddTeacher(Graph teacher, std::span<const int64_t> hosts, const DistillSettings& settings,
                Graph& student) {
  RenumberBehind(student, hosts, teacher);
  const Node head =
      *std::ranges::find_if(teacher.nodes, [](const Node& n) { return n.op->loss(); });
  std::erase_if(teacher.nodes, [](const Node& node) { return node.outputs.empty(); });

  Node& loss = *std::ranges::find_if(student.nodes, IsNextTokenLoss);
  loss.op = NewDistillationOp(
      loss.op, {static_cast<float>(settings.weight), static_cast<float>(settings.temperature),
                head.op->loss()->logit_cap});
  loss.inputs.push_back(head.inputs[0]);
  loss.parameters.push_back(head.parameters[0]);
  student.metrics.push_back({kDistillLossMetric, &tokens::kHasTarget});

  const auto append = [](auto& to, const auto& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  append(student.tensors, teacher.tensors);
  append(student.parameters, teacher.parameters);
  append(student.values, teacher.values);
  // In each layer the teacher goes first, so that what it needs for a moment is free again.
  append(teacher.nodes, student.nodes);
  student.nodes = std::move(teacher.nodes);
  std::ranges::stable_sort(student.nodes, {}, &Node::layer);
  for (const TokenField* field : teacher.inputs) {
    if (std::ranges::count(student.inputs, field) == 0) student.inputs.push_back(field);
  }
  if (const int64_t limit = teacher.max_seq_len; limit > 0)
    student.max_seq_len = student.max_seq_len == 0 ? limit : std::min(student.max_seq_len, limit);
}

}  // namespace lockstep
