#pragma once

#include <set>
#include <span>
#include <vector>

#include "graph/instruction.h"

namespace lockstep {

// Use-def information: which instructions of a routine touch each buffer. A pass asks it before it
// drops, redirects or reuses a value. An instruction may read what it writes, so every operand
// counts as a use. The routine's operands must stay as they are while this lives.
class UseDef {
 public:
  struct Use {
    const Tensor& tensor() const { return operand->tensor; }

    int at = 0;  // the instruction's position in the routine
    const Operand* operand = nullptr;
  };
  static constexpr int kNone = -1;

  explicit UseDef(const Routine& routine);

  // Both lists are in the routine's order.
  std::span<const Use> Uses(int buffer) const { return Of(uses_, buffer); }
  std::span<const Use> Defs(int buffer) const { return Of(defs_, buffer); }

  // The position of the last instruction before `at` that writes any of `tensor`, or kNone.
  int ReachingDef(const Tensor& tensor, int at) const;
  // How many operands of instructions after `at` touch any of `tensor`.
  int64_t UsesAfter(const Tensor& tensor, int at) const;
  // The passing buffers of which `part`, some of the routine's instructions, holds every use.
  std::set<int> LocalTo(const Routine& part, const Buffers& buffers) const;

 private:
  using Lists = std::vector<std::vector<Use>>;  // by buffer

  static std::span<const Use> Of(const Lists& lists, int buffer) {
    return buffer < std::ssize(lists) ? lists[buffer] : std::span<const Use>();
  }

  Lists uses_;
  Lists defs_;
};

}  // namespace lockstep
