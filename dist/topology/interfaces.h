#pragma once

#include <string>
#include <vector>

namespace lockstep {

struct Interface {
  std::string name;
  std::string address;  // IPv4
};

// The network interfaces that are up, other than the loopback.
std::vector<Interface> OwnInterfaces();

// Whether it is a bridge for containers or virtual machines, such as docker0. Those have the same
// address on every host, and lead to no other.
bool IsHostOnly(const Interface& interface);

// Keeps Open MPI's TCP transport off those, unless the user or the site names the interfaces to
// use. It must precede MPI's start.
void HideHostOnlyInterfaces();

}  // namespace lockstep
