#include "dist/watchdog/failure_detector.h"

#include <algorithm>
#include <map>

#include "core/stopwatch.h"

namespace lockstep {

FailureDetector::FailureDetector(std::vector<WatchedRank> watched, double patience, bool is_deputy)
    : patience_(patience), is_deputy_(is_deputy) {
  for (WatchedRank& peer : watched) members_.push_back({std::move(peer)});
}

void FailureDetector::Ask() {
  for (Member& member : members_) {
    member.answered = false;
    member.peer.link.Send(kQuestion);
  }
}

bool FailureDetector::Listen(double seconds, int interruption) {
  std::vector<int> descriptors;
  descriptors.reserve(members_.size() + 1);
  for (const Member& member : members_) descriptors.push_back(member.peer.link.descriptor());
  descriptors.push_back(interruption);
  bool calm = true;
  for (const size_t i : AwaitAny(descriptors, seconds)) {
    if (i == members_.size()) return false;
    Member& member = members_[i];
    for (const std::string& position : member.peer.link.Receive()) {
      if (std::exchange(member.position, position) != position) still_ = 0;
      member.silent = 0;
      member.answered = true;
    }
    calm = calm && member.peer.link.open();
  }
  return calm;
}

void FailureDetector::Round(double seconds, int interruption) {
  Ask();
  const Stopwatch watch;
  while (watch.seconds() < seconds && Listen(seconds - watch.seconds(), interruption)) {
  }
  const double passed = std::min(watch.seconds(), 2 * seconds);
  still_ += passed;
  for (Member& member : members_) member.silent += passed;
}

std::optional<Diagnosis> FailureDetector::Diagnose(bool leaving) {
  std::vector<const Member*> dead;
  std::vector<const Member*> silent;
  double longest = 0;
  bool slow_work = false;
  for (const Member& member : members_) {
    if (!member.peer.link.open() && !leaving) dead.push_back(&member);
    if (member.silent >= patience_ / 2) silent.push_back(&member);
    longest = std::max(longest, member.silent);
    slow_work = slow_work || member.position.starts_with(kSlowWork);
  }
  const auto matters = [&](const std::vector<const Member*>& lost) {
    return !lost.empty() && (!is_deputy_ || lost[0]->peer.rank == 0);
  };
  if (matters(dead)) return Report("died", dead);
  if (longest >= patience_ && matters(silent))
    return Report("fell silent (stopped, or cut off) for run.timeout_s", silent);
  if (is_deputy_ || !silent.empty() || still_ < (slow_work ? 10 : 1) * patience_)
    return std::nullopt;
  return Report(Cat("no rank has moved for ", slow_work ? "ten times " : "", "run.timeout_s"), {});
}

Diagnosis FailureDetector::Report(const std::string& finding,
                                  const std::vector<const Member*>& lost) {
  constexpr double kSecondsToAnswer = 0.2;  // a launcher soon kills the ranks that are left
  Ask();
  const auto awaited = [&](const Member& m) {
    return !m.answered && m.peer.link.open() && m.silent < patience_ / 2;
  };
  for (const Stopwatch watch;
       watch.seconds() < kSecondsToAnswer && std::ranges::any_of(members_, awaited);) {
    Listen(kSecondsToAnswer - watch.seconds(), -1);
  }

  Diagnosis diagnosis;
  std::map<std::string, std::vector<int>> by_host;
  for (const Member* member : lost) by_host[member->peer.host].push_back(member->peer.rank);
  std::vector<std::string> names;
  for (const auto& [host, ranks] : by_host) {
    diagnosis.hosts.push_back(host);
    names.push_back(Cat(NameRanks(ranks), " on ", host));
  }
  diagnosis.report = Cat(Join(names, " and "), names.empty() ? "" : " ", finding,
                         ", so the job ends. The ranks were last here:");

  std::map<std::string, std::vector<int>> by_position;
  for (const Member& member : members_) by_position[member.position].push_back(member.peer.rank);
  std::map<int, std::string> lines;
  for (const auto& [position, ranks] : by_position) {
    lines[ranks[0]] = Cat("\n  ", NameRanks(ranks), ": ",
                          position.substr(position.starts_with(kSlowWork) ? 1 : 0));
  }
  for (const auto& [rank, line] : lines) diagnosis.report += line;
  return diagnosis;
}

void FailureDetector::EndOthers(int own_rank) const {
  for (const Member& member : members_) {
    if (member.peer.rank != own_rank) member.peer.link.Send(kOrderToEnd);
  }
}

}  // namespace lockstep
