#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "parallel/tensor/tensor_parallel.h"

namespace lockstep {
namespace {

bool AmongTensorRanks(const Instruction& instruction) {
  return instruction.communicates() && instruction.group == Group::kTensor;
}

// A plain GEMM's input and result, which have a row for each token.
std::array<Operand*, 2> RowOperands(Instruction& gemm) {
  return {&gemm.operands.front(), &*std::ranges::find_if(gemm.operands, &Operand::written)};
}

}  // namespace

void SplitGemms(int64_t pieces, Routine& pass) {
  if (pieces == 1) return;
  std::set<std::pair<int, int64_t>> moved;  // a buffer, and the rows of its pieces
  for (const Instruction& instruction : pass) {
    if (!AmongTensorRanks(instruction)) continue;
    for (const Operand& o : instruction.operands) moved.emplace(o.tensor.buffer, o.tensor.rows);
  }
  const auto is_moved = [&](const Operand* operand) {
    const Tensor& t = operand->tensor;
    return t.rows % pieces == 0 && moved.contains({t.buffer, t.rows / pieces});
  };

  for (Instruction& instruction : std::exchange(pass, {})) {
    const bool gemm = instruction.kernel && instruction.kernel->IsPlainGemm();
    if (!gemm || std::ranges::none_of(RowOperands(instruction), is_moved)) {
      pass.push_back(std::move(instruction));
      continue;
    }
    for (int64_t i = 0; i < pieces; ++i) {
      Instruction& piece = pass.emplace_back(instruction);
      for (Operand* rows : RowOperands(piece)) rows->tensor = rows->tensor.Part(i, pieces);
      piece.kernel = piece.kernel->Rebound(piece.operands);
    }
  }
}

// No collective passes another, so all ranks keep one order.
void StartCollectivesEarly(Routine& pass) {
  for (auto collective = pass.begin(); collective != pass.end(); ++collective) {
    if (!AmongTensorRanks(*collective)) continue;
    auto place = collective;
    while (place != pass.begin() && !place[-1].communicates() &&
           !collective->ConflictsWith(place[-1])) {
      --place;
    }
    std::rotate(place, collective, collective + 1);
  }
}

}  // namespace lockstep
