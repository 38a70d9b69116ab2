#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dist/watchdog/diagnosis.h"
#include "dist/watchdog/heartbeat_tree.h"

namespace lockstep {

// One rank's work in a heartbeat tree. It watches its children, and sends its parent one digest of
// all below it, so a rank's work does not grow with the job. Only a roll call, at the end, brings
// every rank's record to the monitor.
class FailureDetector {
 public:
  // This rank at one moment. Slow work may stand still for ten times as long.
  struct Self {
    FlightRecord record;
    bool slow = false;
  };

  // A deputy speaks only if rank 0 is lost. `patience` is in seconds.
  FailureDetector(HeartbeatTree tree, double patience, bool is_deputy, std::function<Self()> self);

  std::vector<int> descriptors() const;
  // Whether the monitor can still be heard from, and the seconds since it was.
  bool linked() const { return !tree_.parent || tree_.parent->open(); }
  double unheard() const { return unheard_; }
  bool told_to_end() const { return told_to_end_; }

  // Handles what has arrived. While ranks are `leaving`, a closed link is no death.
  void Listen(bool leaving);
  // Sends a heartbeat. Time counts only here, so a job that is suspended as a whole misses nobody.
  void Beat(double seconds_passed);
  // On the monitor, why the job must end, if it must.
  std::optional<Diagnosis> Diagnose();
  // Tells the parent and the children to end.
  void PassOnEnd();

 private:
  // What a subtree's heartbeat says.
  struct Digest {
    uint64_t positions = 0;  // a hash
    bool slow = false;
    bool quiet = false;  // a rank has been silent for half the patience
  };
  struct Watch {
    Digest digest;
    std::string position = "never heard from";
    double silent = 0;  // seconds
    bool dead = false;
    bool alarmed = false;
  };

  void FromParent(const std::string& line);
  void FromChild(const std::string& line, Watch& watch);
  // Sends a line on its way to the monitor, which takes it.
  void ToMonitor(const std::string& line);
  void AnswerRollCall();

  HeartbeatTree tree_;
  double patience_;
  bool is_deputy_;
  std::function<Self()> self_;
  std::vector<Watch> watches_;  // by child
  Digest digest_;
  double still_ = 0;  // seconds since any position changed
  double unheard_ = 0;
  bool told_to_end_ = false;

  // Only the monitor has these.
  std::optional<int> first_lost_;
  std::vector<FlightRecord> roll_;
  int accounted_for_ = 0;
};

}  // namespace lockstep
