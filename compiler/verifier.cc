#include "compiler/verifier.h"

#include <algorithm>

#include "graph/op.h"

namespace lockstep {
namespace {

bool Follows(const ShardingRule& rule, const Node& node, const Graph& graph) {
  const auto is_placed = [&](int value, Placement placement) {
    const ValueType& type = graph.values[value];
    return type.placement == placement ||
           (type.placement == Placement::kReplicated && placement == Placement::kBroadcast &&
            !type.needs_gradient);
  };
  if (rule.outputs == Placement::kByToken && node.op->reach().crosses_tokens()) return false;
  return std::ranges::equal(node.inputs, rule.inputs, is_placed) &&
         std::ranges::all_of(node.outputs, [&](int v) { return is_placed(v, rule.outputs); });
}

Status VerifyNode(const Node& node, const Graph& graph, bool tensor_parallel) {
  const Signature signature = graph.SignatureOf(node);
  LS_ASSIGN(const ValueTypes types, node.op->Outputs(signature));
  const auto has_type = [&](int value, const ValueType& type) {
    const ValueType& own = graph.values[value];
    return own.dtype == type.dtype && own.rows == type.rows && own.axis == type.axis;
  };
  if (!std::ranges::equal(node.outputs, types, has_type))
    return Failure("its outputs are not those of its shape rule");
  const auto is_followed = [&](const ShardingRule& rule) { return Follows(rule, node, graph); };
  if (tensor_parallel && std::ranges::none_of(node.op->Rules(signature), is_followed))
    return Failure("its values are placed by none of its sharding rules");
  return OkStatus();
}

}  // namespace

Status VerifyGraph(const Graph& graph, bool tensor_parallel) {
  std::vector<bool> made(graph.values.size());
  for (const Node& node : graph.nodes) {
    const Status status = std::ranges::all_of(node.inputs, [&](int value) { return made[value]; })
                              ? VerifyNode(node, graph, tensor_parallel)
                              : Failure("it uses a value before that is made");
    if (!status.ok()) return Within(Cat(node.op->name(), " in `", node.name, "`"), status);
    for (const int value : node.outputs) made[value] = true;
  }
  return OkStatus();
}

Status VerifyRoutine(const Routine& routine, const Buffers& buffers) {
  std::vector<bool> written(buffers.size());
  for (const Instruction& instruction : routine) {
    for (const Operand& operand : instruction.operands) {
      if (operand.written) written[operand.tensor.buffer] = true;
    }
    for (const Operand& operand : instruction.operands) {
      const Tensor& tensor = operand.tensor;
      const Buffer& buffer = buffers[tensor.buffer];
      if (tensor.offset < 0 || tensor.end() > buffer.bytes)
        return Failure(instruction.Describe(), " reaches outside a buffer");
      if (buffer.role == Role::kPassing && !written[tensor.buffer])
        return Failure(instruction.Describe(), " reads a buffer before it is written");
    }
  }
  return OkStatus();
}

void CheckAfter(const char* pass, const Status& verdict) {
  if (!verdict.ok()) Die(__FILE__, __LINE__, Cat("after ", pass, ", ", verdict.message()));
}

}  // namespace lockstep
