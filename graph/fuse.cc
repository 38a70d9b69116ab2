#include "graph/fuse.h"

#include <optional>

#include "kernels/elementwise.h"
#include "kernels/norm.h"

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

}  // namespace

void Fuse(Routine& routine) {
  Routine fused;
  for (Instruction& next : routine) {
    std::optional<Instruction> both;
    for (const auto rule : {AddThenNorm, NormThenAdd}) {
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
