#include "compiler/passes/widen_nf4.h"

#include <map>
#include <tuple>
#include <utility>

#include "kernels/nf4.h"

namespace lockstep {

void WidenNf4(const Graph& graph, Tape& tape) {
  std::map<int, kernels::DequantizeNf4> widenings;  // by the buffer that ops took for the weight
  for (size_t p = 0; p < graph.parameters.size(); ++p) {
    if (!graph.parameters[p].in_nf4) continue;
    const Tensor wide = tape.weights[p];
    const int64_t first_col = graph.parameters[p].cols.start();
    tape.weights[p] = tape.buffers.New(
        DType::kI32, wide.rows, kernels::nf4::WordsOfARow(first_col, wide.cols), Role::kWeights);
    widenings[wide.buffer] = {tape.weights[p], wide,
                              static_cast<int>(first_col % kernels::nf4::kBlock)};
  }
  if (widenings.empty()) return;

  std::map<std::tuple<int, int, Phase>, int> copies;  // by that buffer, the node and the pass
  for (Instruction& instruction : std::exchange(tape.instructions, {})) {
    const Origin& origin = instruction.origin;
    for (Operand& operand : instruction.operands) {
      int& buffer = operand.tensor.buffer;
      if (!widenings.contains(buffer)) continue;
      const auto [copy, is_new] = copies.try_emplace({buffer, origin.node, origin.phase});
      if (is_new) {
        kernels::DequantizeNf4 kernel = widenings[buffer];
        kernel.y = tape.buffers.New(kernel.y.dtype, kernel.y.rows, kernel.y.cols);
        copy->second = kernel.y.buffer;
        tape.instructions.emplace_back(Instruction::Of(kernel)).origin = origin;
      }
      buffer = copy->second;
    }
    tape.instructions.push_back(std::move(instruction));
  }
}

}  // namespace lockstep
