#include "compiler/passes/zeroes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/use_def.h"
#include "kernels/elementwise.h"

namespace lockstep {
namespace {

using ByteRuns = std::map<int64_t, int64_t>;  // their ends, by their starts

// What the instruction fills with zeros. Absent if it does anything else.
Tensor ZeroedBy(const Instruction& instruction) {
  const bool zeroes = instruction.kernel && instruction.kernel->traits().zeroes;
  return zeroes ? instruction.operands[0].tensor : Tensor{};
}

bool StopAdding(Instruction& instruction) {
  if (!instruction.kernel) return false;
  const Kernel::Pointer overwriting = instruction.kernel->Overwriting(instruction.operands);
  if (overwriting) instruction.kernel = overwriting;
  return overwriting != nullptr;
}

// Lets the first uses of the zeros that instruction `at` writes overwrite them, where they can.
ByteRuns OverwriteZeros(const Tensor& zeros, int at, const UseDef& use_def, Routine& routine) {
  ByteRuns overwritten;
  std::vector<Tensor> touched;
  const std::span<const UseDef::Use> uses = use_def.Uses(zeros.buffer);
  for (auto use = std::ranges::upper_bound(uses, at, {}, &UseDef::Use::at); use != uses.end();
       ++use) {
    Instruction& user = routine[use->at];
    const Tensor& t = use->tensor();
    if (std::ranges::count(touched, t) > 0) continue;
    if (ZeroedBy(user)) break;
    const bool untouched =
        t.dense() && t.offset >= zeros.offset && t.end() <= zeros.end() &&
        std::ranges::none_of(touched, [&](const Tensor& other) { return t.Overlaps(other); });
    if (use->operand->written && untouched && StopAdding(user)) overwritten[t.offset] = t.end();
    touched.push_back(t);
  }
  return overwritten;
}

void ZeroWhatIsLeft(const Tensor& zeros, const ByteRuns& overwritten, Routine& routine) {
  const int64_t element = SizeOf(zeros.dtype);
  int64_t from = zeros.offset;
  const auto zero_up_to = [&](int64_t end) {
    if (end == from) return;
    routine.push_back(Instruction::Of(
        kernels::Zero{zeros.Flat().Rows((from - zeros.offset) / element, (end - from) / element)}));
  };
  for (const auto& [begin, end] : overwritten) {
    zero_up_to(begin);
    from = end;
  }
  zero_up_to(zeros.end());
}

}  // namespace

void SkipZeroes(Routine& routine) {
  const UseDef use_def(routine);
  Routine edited;
  edited.reserve(routine.size() * 9 / 8);
  for (int at = 0; at < std::ssize(routine); ++at) {
    const Tensor zeros = ZeroedBy(routine[at]);
    const ByteRuns overwritten = zeros ? OverwriteZeros(zeros, at, use_def, routine) : ByteRuns();
    if (overwritten.empty()) {
      edited.push_back(std::move(routine[at]));
    } else {
      ZeroWhatIsLeft(zeros, overwritten, edited);
    }
  }
  routine = std::move(edited);
}

}  // namespace lockstep
