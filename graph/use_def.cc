#include "graph/use_def.h"

#include <algorithm>
#include <map>

namespace lockstep {

UseDef::UseDef(const Routine& routine) {
  for (int at = 0; at < std::ssize(routine); ++at) {
    for (const Operand& operand : routine[at].operands) {
      const int buffer = operand.tensor.buffer;
      if (buffer >= std::ssize(uses_)) {
        uses_.resize(buffer + 1);
        defs_.resize(buffer + 1);
      }
      uses_[buffer].push_back({at, &operand});
      if (operand.written) defs_[buffer].push_back({at, &operand});
    }
  }
}

int UseDef::ReachingDef(const Tensor& tensor, int at) const {
  const std::span<const Use> defs = Defs(tensor.buffer);
  for (auto def = std::ranges::lower_bound(defs, at, {}, &Use::at); def != defs.begin();) {
    if ((--def)->tensor().Overlaps(tensor)) return def->at;
  }
  return kNone;
}

int64_t UseDef::UsesAfter(const Tensor& tensor, int at) const {
  return std::ranges::count_if(Uses(tensor.buffer), [&](const Use& use) {
    return use.at > at && use.tensor().Overlaps(tensor);
  });
}

std::set<int> UseDef::LocalTo(const Routine& part, const Buffers& buffers) const {
  std::map<int, size_t> counts;  // by buffer
  for (const Instruction& instruction : part) {
    for (const Operand& operand : instruction.operands) ++counts[operand.tensor.buffer];
  }
  std::set<int> local;
  for (const auto& [buffer, count] : counts) {
    if (buffers[buffer].role == Role::kPassing && count == Uses(buffer).size())
      local.insert(buffer);
  }
  return local;
}

}  // namespace lockstep
