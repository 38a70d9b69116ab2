#include "graph/fuse.h"

#include <algorithm>
#include <optional>

#include "kernels/elementwise.h"
#include "kernels/norm.h"
#include "kernels/rope.h"

namespace lockstep {
namespace {

// A residual add and the norm of its sum.
std::optional<Instruction> AddThenNorm(const Instruction& first, const Instruction& second) {
  const auto add = first.As<kernels::Add>();
  const auto norm = add ? second.As<kernels::NormForward>() : nullptr;
  if (!norm || norm->residual || Tensor(norm->x) != add->y) return std::nullopt;
  norm->x = add->a;
  norm->residual = add->b;
  norm->sum = add->y;
  return Instruction::Of(*norm);
}

// A norm's share of a gradient and its addition to the residual's share. Nothing else reads a
// share that differentiation adds up.
std::optional<Instruction> NormThenAdd(const Instruction& first, const Instruction& second) {
  const auto norm = first.As<kernels::NormBackward>();
  const auto add = norm ? second.As<kernels::Add>() : nullptr;
  if (!add || norm->residual || Tensor(add->a) != norm->dx) return std::nullopt;
  norm->residual = add->b;
  norm->dx = add->y;
  return Instruction::Of(*norm);
}

// The queries' and the keys', where both turn in place and lie side by side.
std::optional<Instruction> TwoRopes(const Instruction& first, const Instruction& second) {
  auto left = first.As<kernels::Rope>();
  auto right = second.As<kernels::Rope>();
  if (!left || !right) return std::nullopt;
  if (left->y.offset > right->y.offset) std::swap(left, right);
  Tensor both = left->y;
  both.cols += right->y.cols;
  const bool alike = Tensor(left->positions) == right->positions &&
                     std::ranges::equal(left->frequencies, right->frequencies);
  if (!alike || Tensor(left->x) != left->y || Tensor(right->x) != right->y ||
      both.Cols(left->y.cols, right->y.cols) != right->y) {
    return std::nullopt;
  }
  left->x = both;
  left->y = both;
  return Instruction::Of(*left);
}

}  // namespace

void Fuse(Routine& routine) {
  Routine fused;
  for (Instruction& next : routine) {
    std::optional<Instruction> both;
    for (const auto rule : {AddThenNorm, NormThenAdd, TwoRopes}) {
      if (!both && !fused.empty()) both = rule(fused.back(), next);
    }
    if (both) {
      both->origin = next.origin;
      fused.back() = *std::move(both);
    } else {
      fused.push_back(std::move(next));
    }
  }
  routine = std::move(fused);
}

}  // namespace lockstep
