#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dist/watchdog/flight_record.h"

namespace lockstep {

// Why a job cannot go on.
struct Diagnosis {
  // From the records that arrived, in any order, and the `ranks` that were asked. `stall` is the
  // finding if none of them is lost. Deaths on other hosts than that of the `first_lost` rank may
  // be the launcher's doing, and do not count, unless that rank lost only a connection.
  static Diagnosis Of(std::vector<FlightRecord> records, const std::vector<int>& ranks,
                      std::optional<int> first_lost, const std::string& stall);

  std::string report;              // for people, with where each rank was
  std::vector<std::string> hosts;  // at fault
  std::string collectives;         // each rank's last ones, group by group
};

}  // namespace lockstep
