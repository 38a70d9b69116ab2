#include "train/slow_paths.h"

#include <set>
#include <string_view>

#include "core/text.h"

namespace lockstep {

std::vector<std::string> SlowPaths(const Program& program, const Target& target) {
  if (!target.cuda()) return {};
  std::vector<std::string> lines;
  std::set<std::string_view> reasons;
  for (const Routine* routine : program.step()) {
    for (const Instruction& instruction : *routine) {
      if (instruction.communicates()) continue;
      const auto [backend, reason] = instruction.kernel->Choose(target, instruction.operands);
      if (backend == kernels::Backend::kPlain && reason != nullptr && reasons.insert(reason).second)
        lines.push_back(Cat(instruction.name(), " takes a slow path: ", reason));
    }
  }
  return lines;
}

}  // namespace lockstep
