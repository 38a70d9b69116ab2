#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dist/watchdog/heartbeat_channel.h"

namespace lockstep {

// Why a job cannot go on.
struct Diagnosis {
  std::string report;              // for people, with where each rank was
  std::vector<std::string> hosts;  // of the ranks that were lost
};

// What a FailureDetector sends. A rank answers a question with its position.
inline constexpr const char* kQuestion = "?";
inline constexpr const char* kOrderToEnd = "end";
// A position that starts with this mark may last ten times as long.
inline constexpr char kSlowWork = '~';

// Polls the ranks of a heartbeat channel for their positions, and finds those that fall silent.
class FailureDetector {
 public:
  // A deputy speaks only if rank 0 is lost. `patience` is in seconds.
  FailureDetector(std::vector<WatchedRank> watched, double patience, bool is_deputy);

  // Asks once, and listens for `seconds` or until `interruption` can be read. Time counts only
  // here, so a job that is suspended as a whole misses nobody.
  void Round(double seconds, int interruption);
  // Why the job must end, if it must. While ranks are `leaving`, a closed link is no death.
  std::optional<Diagnosis> Diagnose(bool leaving);
  void EndOthers(int own_rank) const;

 private:
  struct Member {
    WatchedRank peer;
    std::string position = "never heard from";
    double silent = 0;  // seconds
    bool answered = false;
  };

  // Collects answers. False if interrupted, or if a link has closed.
  bool Listen(double seconds, int interruption);
  void Ask();
  // Describes a finding, with fresh positions from the ranks that still answer.
  Diagnosis Report(const std::string& finding, const std::vector<const Member*>& lost);

  std::vector<Member> members_;
  double patience_;
  bool is_deputy_;
  double still_ = 0;  // seconds since any position changed
};

}  // namespace lockstep
