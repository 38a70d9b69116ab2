#include "train/metrics/power.h"

#include <absl/strings/str_split.h>

#include <cmath>
#include <set>

#include "core/stopwatch.h"
#include "dist/topology/nvml.h"
#include "dist/watchdog/deadline.h"

namespace lockstep {

void PowerMeter::Note(double seconds, double joules) {
  const std::scoped_lock lock(mutex_);
  newest_ = {seconds, joules};
  if (!taken_) taken_ = newest_;
}

std::optional<double> PowerMeter::TakeWatts() {
  const std::scoped_lock lock(mutex_);
  if (taken_ && newest_.first > taken_->first) {
    watts_ = (newest_.second - taken_->second) / (newest_.first - taken_->first);
    taken_ = newest_;
  }
  return watts_;
}

std::vector<std::string> CardsToMeter(const std::vector<Place>& places) {
  std::set<std::pair<std::string, std::string>> seen;
  std::vector<std::string> cards;
  cards.reserve(places.size());
  for (const Place& p : places) cards.push_back(seen.emplace(p.host, p.gpu).second ? p.gpu : "");
  return cards;
}

Power::Power(const Cluster& cluster) : cluster_(cluster) {
  if (cluster.device->kind() != DeviceKind::kCuda) return;
  const std::vector<std::string> cards =
      absl::StrSplit(cluster.world.Broadcast(Join(CardsToMeter(cluster.places), ",")), ',');
  if (const std::string& own = cards[cluster.world.rank()]; !own.empty())
    poller_ = std::jthread([this, own](const std::stop_token& stop) { Poll(stop, own); });
}

// Reads the energy counter, which moves ten times a second: closer readings would be noise.
void Power::Poll(const std::stop_token& stop, const std::string& bus_id) {
  const Nvml nvml;
  void* card = nullptr;
  if (!nvml.Call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &card)) return;
  const Stopwatch watch;
  do {
    uint64_t millijoules = 0;
    if (nvml.Call("nvmlDeviceGetTotalEnergyConsumption", card, &millijoules))
      meter_.Note(watch.seconds(), static_cast<double>(millijoules) / 1e3);
  } while (SleepUnlessStopped(stop, /*seconds=*/1));
}

std::optional<double> Power::Watts() {
  if (cluster_.device->kind() != DeviceKind::kCuda) return std::nullopt;
  constexpr double kUnknown = -0x1p32;  // outweighs all the other cards
  const double own = poller_.joinable() ? meter_.TakeWatts().value_or(kUnknown) : 0;
  const int64_t all = cluster_.world.Sum(std::llround(own));
  return all > 0 ? std::optional(static_cast<double>(all)) : std::nullopt;
}

}  // namespace lockstep
