#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "dist/watchdog/failure_detector.h"

namespace lockstep {

// Ends all ranks, with a diagnosis and exit status 1, if one dies, falls silent or loses a
// connection, or if none moves. Rank 0 monitors the job, and a deputy, on another host if there is
// one, monitors rank 0, each through a tree of its own. A rank that hears from neither ends by
// itself.
class Watchdog {
 public:
  using Listener = std::function<void(const Diagnosis&)>;

  // Construction and destruction are collective. A timeout of 0 disables the watchdog. The listener
  // is called on one rank, from another thread, just before the end.
  Watchdog(const World& world, double timeout_s, Listener listener);
  Watchdog(const Watchdog&) = delete;
  ~Watchdog();

  // Names this rank's activity. Slow work, such as loading, may stand still for ten timeouts.
  void Enter(const std::string& activity, bool slow);
  void EnterSlow(const std::string& activity) { Enter(activity, true); }
  // Sets the source of the position within the activity. Another thread calls `detail`.
  void Follow(std::function<FlightRecord()> detail);

 private:
  FailureDetector::Self Self();
  void Look();
  void Watch(std::vector<FailureDetector> detectors);

  const World& world_;
  double timeout_s_;
  double tick_s_;
  Listener listener_;
  std::atomic<bool> leaving_ = false;
  std::atomic<bool> done_ = false;
  std::pair<Link, Link> bell_ = Link::Pair();  // the second end wakes the threads when done

  std::mutex following_;
  std::function<FlightRecord()> follow_;
  std::mutex whereabouts_;  // guards the next three
  std::string activity_ = "starting";
  bool slow_ = true;
  FlightRecord detail_;

  std::vector<std::jthread> threads_;
};

}  // namespace lockstep
