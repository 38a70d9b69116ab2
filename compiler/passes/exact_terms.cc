#include "compiler/passes/exact_terms.h"

#include <bit>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "graph/metric_digits.h"
#include "kernels/elementwise.h"
#include "kernels/exact_sum.h"

namespace lockstep {
namespace {

struct GradientTerm {
  int parameter = 0;
  Tensor values;
  int first = 0;  // the positions of the first and the last instruction that add to it
  int last = 0;
};

// Points the instructions at their terms, and returns those. A Release that ends one is left
// without operands.
std::vector<GradientTerm> RedirectToTerms(Tape& tape) {
  std::map<int, int> parameters;  // by their gradients' buffers
  for (int p = 0; p < std::ssize(tape.gradients); ++p) {
    if (tape.gradients[p]) parameters[tape.gradients[p].buffer] = p;
  }
  std::vector<GradientTerm> terms;
  std::map<std::tuple<int, int, Phase>, size_t> open;  // by parameter, node and phase
  for (int at = 0; at < std::ssize(tape.instructions); ++at) {
    Instruction& instruction = tape.instructions[at];
    for (Operand& operand : instruction.operands) {
      const auto found = parameters.find(operand.tensor.buffer);
      if (found == parameters.end()) continue;
      const std::tuple key(found->second, instruction.origin.node, instruction.origin.phase);
      if (instruction.As<kernels::Release>()) {
        open.erase(key);
        instruction.operands.clear();
        break;
      }
      const auto [entry, is_new] = open.try_emplace(key, terms.size());
      if (is_new) {
        const int64_t size = tape.gradients[found->second].size();
        terms.push_back({found->second, tape.buffers.New(DType::kF32, size, 1), at});
      }
      terms[entry->second].last = at;
      operand.tensor.buffer = terms[entry->second].values.buffer;
    }
  }
  return terms;
}

// By parameter: the most that an element of a term may be, so that no sum leaves the range. It
// depends on nothing that may differ between two layouts with the same bits.
std::vector<float> LimitsOfTerms(const Graph& graph, const Mesh& mesh, int64_t micro_batches) {
  std::vector<int64_t> nodes(graph.parameters.size());
  for (const Node& node : graph.nodes) {
    for (const int p : node.parameters) ++nodes[p];
  }
  std::vector<float> limits;
  for (size_t p = 0; const Parameter& parameter : graph.parameters) {
    constexpr int64_t kPhases = 2;  // in which a node may add
    const bool shared =
        parameter.partial_gradient || graph.TensorOf(parameter).lives_with_experts();
    const int64_t terms =
        micro_batches * mesh.context * (shared ? mesh.tensor : 1) * nodes[p++] * kPhases;
    limits.push_back(kernels::kGradientRange / static_cast<float>(std::bit_ceil<uint64_t>(terms)));
  }
  return limits;
}

}  // namespace

void RoundTerms(const Graph& graph, const Mesh& mesh, int64_t micro_batches, Tape& tape) {
  std::vector<Routine> before(tape.instructions.size());
  std::vector<Routine> after(tape.instructions.size());
  const std::vector<GradientTerm> terms = RedirectToTerms(tape);
  for (Tensor& gradient : tape.gradients) {
    if (!gradient) continue;
    gradient.dtype = DType::kF64;
    tape.buffers[gradient.buffer].bytes = gradient.bytes();
  }
  const std::vector<float> limits = LimitsOfTerms(graph, mesh, micro_batches);
  for (const auto& [parameter, values, first, last] : terms) {
    before[first].push_back(Instruction::Of(kernels::Zero{values}));
    after[last].push_back(Instruction::Of(
        kernels::AddTerm{values, tape.gradients[parameter].Flat(), limits[parameter]}));
  }

  Routine edited;
  for (size_t at = 0; at < tape.instructions.size(); ++at) {
    Instruction& instruction = tape.instructions[at];
    if (instruction.kernel && instruction.operands.empty()) continue;
    for (auto& [tensor, written] : instruction.operands) {
      if (tensor.buffer != tape.io.totals.buffer) continue;
      const Tensor digits = DigitsOf(tape.io, tensor);
      tensor = tape.buffers.New(DType::kF64, tensor.rows, 1);
      before[at].push_back(Instruction::Of(kernels::Zero{tensor}));
      after[at].push_back(Instruction::Of(kernels::AddToDigits{tensor, digits}));
    }
    const Origin origin = instruction.origin;
    before[at].push_back(std::move(instruction));
    for (Routine* part : {&before[at], &after[at]}) {
      for (Instruction& i : *part) edited.emplace_back(std::move(i)).origin = origin;
    }
  }
  tape.instructions = std::move(edited);
}

}  // namespace lockstep
