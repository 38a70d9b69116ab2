#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

// How a launch ended. RUN/ending.json holds it, for whoever decides what comes next.
struct Ending {
  enum Kind {
    kDone,
    kStopped,  // on request, with steps left
    kFailed,   // in a way that another launch would repeat
    kLost,     // a rank died or hung
    kCorrupt,
  };

  // Reads ending.json; nothing if the launch left none.
  static std::optional<Ending> Read(const std::string& dir);
  static void Remove(const std::string& dir);
  std::string_view KindName() const;
  Status Write(const std::string& dir) const;

  Kind kind = kDone;
  std::string message;
  std::vector<std::string> hosts;  // at fault
};

}  // namespace lockstep
