#include <algorithm>
#include <set>

#include "kernels/matmul.h"
#include "parallel/tensor/tensor_parallel.h"

namespace lockstep {
namespace {

bool AmongTensorRanks(const Instruction& instruction) {
  return instruction.communicates() && instruction.group == Group::kTensor;
}

}  // namespace

void SplitGemms(int64_t pieces, Routine& pass) {
  if (pieces == 1) return;
  std::set<std::pair<int, int64_t>> moved;  // a buffer, and the rows of its pieces
  for (const Instruction& instruction : pass) {
    if (!AmongTensorRanks(instruction)) continue;
    for (const Operand& o : instruction.operands) moved.emplace(o.tensor.buffer, o.tensor.rows);
  }
  const auto is_moved = [&](const Tensor& t) {
    return t.rows % pieces == 0 && moved.contains({t.buffer, t.rows / pieces});
  };

  Routine cut;
  for (Instruction& instruction : pass) {
    const auto whole = instruction.As<kernels::Matmul>();
    if (!whole || whole->transpose_a || !(is_moved(whole->a) || is_moved(whole->c))) {
      cut.push_back(std::move(instruction));
      continue;
    }
    for (int64_t i = 0; i < pieces; ++i) {
      kernels::Matmul piece = *whole;
      piece.a = whole->a.Part(i, pieces);
      piece.c = whole->c.Part(i, pieces);
      cut.emplace_back(Instruction::Of(piece)).origin = instruction.origin;
    }
  }
  pass = std::move(cut);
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
