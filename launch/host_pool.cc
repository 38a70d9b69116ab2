#include "launch/host_pool.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "core/io/file.h"
#include "core/log.h"

namespace lockstep {
namespace {

constexpr double kLeastSecondsToProbe = 10;
constexpr double kMostSecondsToProbe = 60;

bool SameHost(const std::string& a, const std::string& b) {
  return a.substr(0, a.find('.')) == b.substr(0, b.find('.'));
}

}  // namespace

HostPool::HostPool(const Launcher& launcher, Hosts hosts, int spares, const RunSettings& run)
    : launcher_(launcher),
      hosts_(std::move(hosts)),
      full_ranks_(Slots({hosts_.begin(), hosts_.end() - spares})),
      dir_(ExpandHome(run.dir)),
      probe_s_(run.timeout_s > 0
                   ? std::clamp(run.timeout_s, kLeastSecondsToProbe, kMostSecondsToProbe)
                   : kMostSecondsToProbe) {
  if (run.device == DeviceChoice::kCpu || hosts_.size() == 1) return;
  // A launcher may show a process fewer GPUs than its host has, so the first host sets the
  // standard.
  const std::string seen =
      launcher_.RunOnEach({hosts_[0]}, {OwnProgram(), "gpus"}, probe_s_).value_or("");
  if (absl::SimpleAtoi(seen.substr(seen.rfind('\n') + 1), &probe_.gpus))
    probe_.gpus = std::min(probe_.gpus, std::ranges::min(hosts_, {}, &Host::slots).slots);
}

std::map<std::string, std::string> HostPool::Faults() {
  probe_.folder = Exists(dir_) ? dir_ : "";
  auto faults = launcher_.Failures(hosts_, probe_.Command(), probe_s_);
  for (auto& [host, output] : faults) output = Probe::FaultIn(output);
  return faults;
}

void HostPool::Drop(const std::string& host, const std::string& reason) {
  Log(Cat(host, " ", reason, ", and is left out"));
  std::erase_if(hosts_, [&](const Host& other) { return other.name == host; });
}

bool HostPool::Answer(int ranks) const {
  return launcher_.RunOnEach(Occupied(hosts_, ranks), Probe().Command(), probe_s_).ok();
}

bool HostPool::DropUnfit() {
  if (hosts_.size() == 1) return false;
  const auto faults = Faults();
  if (faults.size() == hosts_.size()) return false;
  for (const auto& [host, fault] : faults) Drop(host, fault);
  return !faults.empty();
}

void HostPool::DropAfter(const Ending& ending) {
  for (const auto& [host, fault] : Faults()) Drop(host, fault);
  for (const Host& host : Hosts(hosts_)) {
    const auto is_it = [&](const std::string& name) { return SameHost(name, host.name); };
    if (std::ranges::none_of(ending.hosts, is_it) || hosts_.size() == 1) continue;
    if (ending.kind == Ending::kCorrupt) {
      Drop(host.name, "has corrupted data");
    } else if (++losses_[host.name] > 1) {
      Drop(host.name, "has lost ranks twice");
    } else if (Slots(hosts_) - host.slots >= full_ranks_) {
      Log(Cat(host.name, " has lost ranks, and becomes the last spare"));
      std::ranges::stable_partition(hosts_,
                                    [&](const Host& other) { return other.name != host.name; });
    }
  }
}

}  // namespace lockstep
