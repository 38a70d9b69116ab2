#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

// How far one rank has come in the communication of one group.
struct GroupProgress {
  // How many collectives it has entered.
  int64_t Entered() const { return done + (!waits_in.empty() && peers.empty() ? 1 : 0); }

  std::string group;  // the name of its kind
  int leader = 0;
  int index = 0;
  int64_t done = 0;        // collectives, which all members count alike; no send/recv is among them
  std::string last;        // the communication that ended last
  std::string waits_in;    // the one that it has entered and not left, if any
  std::vector<int> peers;  // the members of that one, if it is a send/recv
};

// The group whose collectives are World's.
inline constexpr const char* kHostsGroup = "hosts";

// Where a rank is, for the report of a job that cannot go on.
struct FlightRecord {
  enum State { kAnswers, kSilent, kDead };

  // One line of text.
  std::string ToLine() const;
  static FlightRecord FromLine(const std::string& line);

  std::string position;
  std::vector<GroupProgress> groups;
  int rank = 0;
  std::string host;
  State state = kAnswers;
  int hidden = 0;     // the ranks that report through this one, if it is lost
  std::string fault;  // of one of its connections
};

}  // namespace lockstep
