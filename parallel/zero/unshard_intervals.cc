#include "parallel/zero/unshard_intervals.h"

#include <map>

namespace lockstep {

std::vector<Visit> FindVisits(const State& state, Tensor Flat::*which, bool reshard,
                              Buffers& buffers, Routine& routine) {
  struct Latest {
    const Unit* unit;
    int visit = -1;
    std::tuple<int, int, bool> occasion;
  };
  std::map<int, Latest> latest;     // by buffer
  std::map<bool, int64_t> largest;  // by Unit::routed
  for (const Unit& unit : state.units) {
    latest[(unit.whole.*which).buffer] = {&unit};
    largest[unit.routed] = std::max(largest[unit.routed], (unit.whole.*which).bytes());
  }
  const Role role = which == &Flat::weights ? Role::kGathered : Role::kReducing;

  std::vector<Visit> visits;
  for (int at = 0; at < std::ssize(routine); ++at) {
    const Origin& origin = routine[at].origin;
    const std::tuple now = {origin.micro_batch, origin.layer, origin.phase == Phase::kForward};
    for (Operand& operand : routine[at].operands) {
      const auto found = latest.find(operand.tensor.buffer);
      if (found == latest.end()) continue;
      auto& [unit, visit, occasion] = found->second;
      Tensor whole = unit->whole.*which;
      const bool split = whole != unit->kept.*which;
      const bool brief = split && reshard && !unit->vectors;
      if (visit < 0 || (brief && now != occasion)) {
        // Buffers of one size take each other's place, and leave no gaps.
        if (split)
          whole.buffer = buffers.Add({role, brief ? largest[unit->routed] : whole.bytes()});
        visit = static_cast<int>(visits.size());
        visits.push_back({unit, whole, at});
      }
      occasion = now;
      visits[visit].last = at;
      operand.tensor.buffer = visits[visit].whole.buffer;
    }
  }
  for (const auto& [buffer, of_unit] : latest) {
    if (of_unit.visit >= 0) visits[of_unit.visit].is_final = true;
  }
  return visits;
}

}  // namespace lockstep
