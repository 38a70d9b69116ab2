#include "compiler/passes/ordering.h"

#include <algorithm>
#include <array>
#include <deque>

namespace lockstep {
namespace {

// The communications that may still be running, by group, oldest first.
class InFlight {
 public:
  explicit InFlight(const Routine& routine) : routine_(routine) {}

  const std::deque<int>& of(int group) const { return queues_[group]; }

  // Takes instruction `at` into account, and calls ended(i) for each communication i that it
  // shows to be over. A stream is in order, so waiting for one is waiting for all before it.
  template <class Ended>
  void Issue(int at, const Ended& ended) {
    if (routine_[at].communicates()) return QueueOf(at).push_back(at);
    for (const int awaited : routine_[at].after) Retire(awaited, ended);
  }

 private:
  std::deque<int>& QueueOf(int at) { return queues_[static_cast<int>(routine_[at].group)]; }

  template <class Ended>
  void Retire(int last, const Ended& ended) {
    std::deque<int>& queue = QueueOf(last);
    while (!queue.empty() && queue.front() <= last) {
      const int over = queue.front();
      queue.pop_front();
      ended(over);
      for (const int awaited : routine_[over].after) Retire(awaited, ended);
    }
  }

  const Routine& routine_;
  std::array<std::deque<int>, kGroups> queues_;
};

}  // namespace

void OrderStreams(Routine& routine, bool overlap) {
  InFlight in_flight(routine);
  for (int at = 0; at < std::ssize(routine); ++at) {
    Instruction& instruction = routine[at];
    for (int group = 0; group < kGroups; ++group) {
      if (instruction.communicates() && group == static_cast<int>(instruction.group)) continue;
      const std::deque<int>& queue = in_flight.of(group);
      const auto newest = std::find_if(queue.rbegin(), queue.rend(), [&](int earlier) {
        return !overlap || instruction.ConflictsWith(routine[earlier]);
      });
      if (newest != queue.rend()) instruction.after.push_back(*newest);
    }
    in_flight.Issue(at, [](int /*ended*/) {});
  }
}

std::vector<int> Completions(const Routine& routine) {
  const auto size = static_cast<int>(routine.size());
  std::vector<int> completions(size, size);
  InFlight in_flight(routine);
  for (int at = 0; at < size; ++at) {
    if (!routine[at].communicates()) completions[at] = at + 1;
    in_flight.Issue(at, [&](int ended) { completions[ended] = at; });
  }
  return completions;
}

}  // namespace lockstep
