#include "dist/watchdog/flight_record.h"

#include "core/json.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GroupProgress, group, leader, index, done, last, waits_in, peers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FlightRecord, position, groups, rank, host, state, hidden, fault)

std::string FlightRecord::ToLine() const { return Dump(Json(*this)); }

FlightRecord FlightRecord::FromLine(const std::string& line) {
  return Json::parse(line).get<FlightRecord>();
}

}  // namespace lockstep
