#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "dist/cluster.h"

namespace lockstep {

// Turns readings of a counter of energy into power. Any thread may call it.
class PowerMeter {
 public:
  void Note(double seconds, double joules);
  // The mean power since the last call, or the previous mean if no reading has come. Nothing before
  // the second reading.
  std::optional<double> TakeWatts();

 private:
  std::mutex mutex_;
  std::optional<std::pair<double, double>> taken_;  // seconds and joules
  std::pair<double, double> newest_;
  std::optional<double> watts_;
};

// The bus id of each rank's GPU, or nothing if an earlier rank has that card too.
std::vector<std::string> CardsToMeter(const std::vector<Place>& places);

// What the job's GPUs draw. NVML is slow to answer, so a thread of its own asks it.
class Power {
 public:
  // Construction is collective, as only the root knows the places.
  explicit Power(const Cluster& cluster);

  // The power of all cards since the last call; nothing unless every card reports. Collective.
  std::optional<double> Watts();

 private:
  void Poll(const std::stop_token& stop, const std::string& bus_id);

  const Cluster& cluster_;
  PowerMeter meter_;
  std::jthread poller_;  // on the first rank of each card
};

}  // namespace lockstep
