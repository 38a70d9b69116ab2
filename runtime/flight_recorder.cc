#include "runtime/flight_recorder.h"

#include <set>

#include "core/text.h"

namespace lockstep {

void FlightRecorder::Lane::Land() {
  last = flights.front().instruction;
  if (last->collective != Collective::kSendRecv) ++collectives;
  flights.pop_front();
}

void FlightRecorder::Begin(const Instruction& communication, Stream& stream) {
  Marks& marks = marks_[&communication];
  if (!marks.begin) marks = {device_.NewEvent(), device_.NewEvent()};
  stream.Record(*marks.begin);
  const std::scoped_lock lock(mutex_);
  lanes_[static_cast<int>(communication.group)].flights.push_back(
      {&communication, &marks, serial_++});
}

void FlightRecorder::End(const Instruction& communication, Stream& stream) {
  stream.Record(*marks_.at(&communication).end);
  const std::scoped_lock lock(mutex_);
  std::deque<Flight>& flights = lanes_[static_cast<int>(communication.group)].flights;
  if (!flights.empty()) flights.back().has_end = true;
}

void FlightRecorder::Drained() {
  const std::scoped_lock lock(mutex_);
  for (Lane& lane : lanes_) {
    while (!lane.flights.empty()) lane.Land();
  }
}

FlightRecord FlightRecorder::Read() {
  const Instruction* issued = last_issued_;
  FlightRecord record = {issued == nullptr ? "" : "last issued " + issued->Describe()};
  int64_t oldest = INT64_MAX;
  const std::scoped_lock lock(mutex_);
  for (int i = 0; i < kGroups; ++i) {
    Lane& lane = lanes_[i];
    while (!lane.flights.empty() && lane.flights.front().has_end &&
           lane.flights.front().marks->end->Reached())
      lane.Land();
    const auto group = static_cast<Group>(i);
    GroupProgress at = {kGroupNames[i], groups_[group].leader, groups_[group].index,
                        lane.collectives, lane.last == nullptr ? "" : lane.last->Describe()};
    if (!lane.flights.empty()) {
      const auto& [next, marks, serial, has_end] = lane.flights.front();
      const bool entered = marks->begin->Reached();
      if (serial < oldest)
        record.position = Cat(entered ? "waiting for " : "on its way to ", next->Describe());
      oldest = std::min(oldest, serial);
      if (entered) {
        const std::set peers(next->peers.begin(), next->peers.end());
        at.waits_in = next->Describe();
        at.peers.assign(peers.begin(), peers.end());
      }
    }
    if (!IsLocal(group) && groups_[group].size > 1) record.groups.push_back(std::move(at));
  }
  return record;
}

}  // namespace lockstep
