#include "parallel/zero/weight_gathers.h"

#include <algorithm>
#include <utility>

#include "parallel/zero/unshard_intervals.h"

namespace lockstep {

namespace {

void Gather(const Visit& visit, const Program& program, Routine& routine) {
  const Group group = visit.unit->zero().weights;
  Tensor own = visit.unit->kept.weights;
  if (program.buffers.IsOffloaded(own)) {
    const Tensor stored = std::exchange(own, program.groups.OwnPart(group, visit.whole));
    routine.push_back(Instruction::Fetch(stored, own));
  }
  if (own != visit.whole)
    routine.push_back(Instruction::Of(Collective::kAllGather, group, own, visit.whole));
}

}  // namespace

void GatherWeights(const ParallelSettings& parallel, const State& state, Program& program,
                   Routine& routine) {
  const auto is_whole = [](const Unit& unit) { return unit.whole.weights == unit.kept.weights; };
  if (std::ranges::all_of(state.units, is_whole)) return;
  std::vector<Visit> visits =
      FindVisits(state, &Flat::weights, parallel.reshard, program.buffers, routine);
  std::erase_if(visits, [&](const Visit& v) { return is_whole(*v.unit); });
  // The vectors stay for the whole routine, and do not count as a step ahead.
  const auto layers = std::stable_partition(visits.begin(), visits.end(),
                                            [](const Visit& v) { return v.unit->vectors; });

  Routine edited;
  auto next = visits.begin();
  for (int at = 0; at < std::ssize(routine); ++at) {
    for (; next != visits.end() &&
           (next - layers <= parallel.prefetch || next[-parallel.prefetch].first <= at);
         ++next) {
      Gather(*next, program, edited);
    }
    edited.push_back(std::move(routine[at]));
  }
  routine = std::move(edited);
}

}  // namespace lockstep
