#pragma once

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "core/status.h"
#include "dist/collectives/communicator.h"
#include "graph/program.h"

namespace lockstep {

// A rank's communicators, for Programs of one mesh. The Device must outlive them.
class Connections {
 public:
  explicit Connections(Device& device) : device_(device) {}

  // Connects all that the Program will use, so that the library takes no time and no memory for
  // that in a step. What is connected already stays. Collective.
  Status Connect(const Program& program, const World& world);
  // Puts a communicator in the place of a group's real one.
  void Substitute(Group group, std::unique_ptr<Communicator> communicator) {
    communicators_[static_cast<int>(group)] = std::move(communicator);
  }

  Communicator& operator[](Group group) const { return *communicators_[static_cast<int>(group)]; }
  // The bytes sent since the last call.
  Traffic TakeTraffic() { return std::exchange(traffic_, {}); }
  // What is known of a connection that has failed, or nothing. Any thread may ask.
  std::string Fault() const;

 private:
  Device& device_;
  Traffic traffic_;
  std::array<std::unique_ptr<Communicator>, kGroups> communicators_;
};

}  // namespace lockstep
