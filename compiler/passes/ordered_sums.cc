#include "compiler/passes/ordered_sums.h"

#include <utility>

#include "kernels/ordered_sum.h"

namespace lockstep {
namespace {

// Integers, and any two numbers, have one sum.
bool DependsOnOrder(const Instruction& i, const Groups& groups) {
  return i.meets_others() &&
         (i.collective == Collective::kAllReduce || i.collective == Collective::kReduceScatter) &&
         i.operands[0].tensor.dtype != DType::kI32 && groups[i.group].size > 2;
}

Routine InMembersOrder(const Instruction& sum, const Groups& groups, Buffers& buffers) {
  const Tensor in = sum.operands[0].tensor.Flat();
  const Tensor out = sum.operands[1].tensor.Flat();
  LS_CHECK(in.dtype == DType::kF32 || in.dtype == DType::kBf16);
  const int64_t members = groups[sum.group].size;
  const auto add = [&](const Tensor& parts, const Tensor& y) {
    return Instruction::Of(
        kernels::OrderedSum{parts.Reshaped(members, y.rows), y.Reshaped(1, y.rows)});
  };
  if (in.rows % members != 0) {  // then each member adds up all
    const Tensor all = buffers.New(in.dtype, members * in.rows, 1);
    return {Instruction::AllGather(sum.group, in, all), add(all, out)};
  }
  const Tensor parts = buffers.New(in.dtype, in.rows, 1);
  const Instruction exchange = Instruction::Of(Collective::kAllToAll, sum.group, in, parts);
  if (sum.collective == Collective::kReduceScatter) return {exchange, add(parts, out)};
  const Tensor own = groups.OwnPart(sum.group, out);
  return {exchange, add(parts, own), Instruction::AllGather(sum.group, own, out)};
}

}  // namespace

void OrderSums(const Groups& groups, Tape& tape) {
  for (Instruction& instruction : std::exchange(tape.instructions, {})) {
    if (!DependsOnOrder(instruction, groups)) {
      tape.instructions.push_back(std::move(instruction));
      continue;
    }
    for (Instruction& i : InMembersOrder(instruction, groups, tape.buffers))
      tape.instructions.emplace_back(std::move(i)).origin = instruction.origin;
  }
}

}  // namespace lockstep
