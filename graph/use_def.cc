#include "graph/use_def.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace lockstep {

UseDef::Lists::Lists(const Routine& routine, bool only_written) {
  const auto for_each_use = [&](const auto& visit) {
    for (int at = 0; at < std::ssize(routine); ++at) {
      for (const Operand& operand : routine[at].operands) {
        if (operand.written || !only_written) visit(operand.tensor.buffer, Use{at, &operand});
      }
    }
  };
  for_each_use([&](size_t buffer, const Use& /*use*/) {
    starts.resize(std::max(starts.size(), buffer + 2));
    ++starts[buffer + 1];
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  all.resize(starts.empty() ? 0 : starts.back());
  std::vector<size_t> ends = starts;
  for_each_use([&](size_t buffer, const Use& use) { all[ends[buffer]++] = use; });
}

std::span<const UseDef::Use> UseDef::Lists::Of(int buffer) const {
  if (buffer + 1 >= std::ssize(starts)) return {};
  return std::span(all).subspan(starts[buffer], starts[buffer + 1] - starts[buffer]);
}

UseDef::UseDef(const Routine& routine)
    : uses_(routine, /*only_written=*/false), defs_(routine, /*only_written=*/true) {}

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
