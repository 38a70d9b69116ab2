#pragma once

#include <map>

#include "config/settings.h"
#include "launch/launcher.h"
#include "launch/probe.h"
#include "train/ending.h"

namespace lockstep {

// The hosts that a supervised job may still use. It fills them in order, so spares are the last.
class HostPool {
 public:
  HostPool(const Launcher& launcher, Hosts hosts, int spares, const RunSettings& run);

  const Hosts& hosts() const { return hosts_; }
  // The ranks that the job can have: as many as at its start, while the spares last.
  int ranks() const { return std::min(full_ranks_, Slots(hosts_)); }

  // Whether all the hosts of a launch of so many ranks still start a process.
  bool Answer(int ranks) const;
  // Leaves out the hosts that fail the probe, unless all do. Returns whether any went.
  bool DropUnfit();
  // Also leaves out a host that has corrupted data, or has lost ranks twice. After its first loss a
  // spare takes its place. Suspicion alone never takes the last host.
  void DropAfter(const Ending& ending);

 private:
  std::map<std::string, std::string> Faults();
  void Drop(const std::string& host, const std::string& reason);

  const Launcher& launcher_;
  Hosts hosts_;
  int full_ranks_;
  std::string dir_;
  double probe_s_;
  Probe probe_;
  std::map<std::string, int> losses_;  // by host
};

}  // namespace lockstep
