#include "dist/watchdog/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "core/device/cpu/host.h"
#include "core/log.h"
#include "core/stopwatch.h"
#include "dist/watchdog/deadline.h"

namespace lockstep {
namespace {

// Shares of the timeout. Rank 0, which knows most, reports first, and all are done in time.
constexpr double kRootsPatience = 0.85;
constexpr double kDeputysPatience = 0.92;
constexpr double kSecondsBetweenLooks = 0.05;
constexpr int kSecondsToReport = 10;

int ChooseDeputy(const World& world) {
  const bool elsewhere = world.Broadcast(cpu::HostName()) != cpu::HostName();
  return static_cast<int>(world.Min(elsewhere ? world.rank() : world.size() - 1));
}

}  // namespace

Watchdog::Watchdog(const World& world, double timeout_s, Listener listener)
    : world_(world),
      timeout_s_(timeout_s),
      tick_s_(std::min(timeout_s / 40, 1.0)),
      listener_(std::move(listener)) {
  if (timeout_s == 0) return;
  std::vector<FailureDetector> detectors;
  const auto watch = [&](HeartbeatTree tree) {
    const bool is_deputy = !detectors.empty();
    detectors.emplace_back(std::move(tree),
                           timeout_s * (is_deputy ? kDeputysPatience : kRootsPatience), is_deputy,
                           [this] { return Self(); });
  };
  if (world.size() > 1) {
    for (const int monitor : {0, ChooseDeputy(world)}) {
      std::optional<HeartbeatTree> tree = HeartbeatTree::Form(world, monitor);
      if (!tree) break;
      watch(*std::move(tree));
    }
    if (detectors.empty() && world.is_root()) {
      Log("warning: not all ranks can reach each other over TCP, so a job that hangs will end "
          "without naming the rank at fault");
    }
  }
  if (detectors.empty()) watch({{world.rank()}});
  threads_.emplace_back(&Watchdog::Watch, this, std::move(detectors));
  threads_.emplace_back(&Watchdog::Look, this);
}

Watchdog::~Watchdog() {
  leaving_ = true;
  world_.Sum(0);  // no link closes before all expect that
  done_ = true;
  bell_.first.Send("");
}

void Watchdog::Enter(const std::string& activity, bool slow) {
  const std::scoped_lock lock(whereabouts_);
  activity_ = activity;
  slow_ = slow;
}

void Watchdog::Follow(std::function<FlightRecord()> detail) {
  const std::scoped_lock lock(following_);
  follow_ = std::move(detail);
}

FailureDetector::Self Watchdog::Self() {
  const std::scoped_lock lock(whereabouts_);
  FlightRecord record = detail_;
  record.position = Cat(activity_, detail_.position.empty() ? "" : ", ", detail_.position);
  record.rank = world_.rank();
  record.host = cpu::HostName();
  const auto [entered, inside] = world_.exchanges();
  record.groups.push_back({.group = kHostsGroup,
                           .index = world_.rank(),
                           .done = inside ? entered - 1 : entered,
                           .waits_in = inside ? "an exchange in the hosts group" : ""});
  return {record, slow_};
}

// Polls this rank's position, on its own thread, since a call to the driver may hang with the GPU.
void Watchdog::Look() {
  while (AwaitAny({bell_.second.descriptor()}, kSecondsBetweenLooks).empty()) {
    const std::scoped_lock following(following_);
    FlightRecord detail = follow_ ? follow_() : FlightRecord();
    const std::scoped_lock whereabouts(whereabouts_);
    detail_ = std::move(detail);
  }
}

void Watchdog::Watch(std::vector<FailureDetector> detectors) {
  const auto end = [&] {
    for (FailureDetector& detector : detectors) detector.PassOnEnd();
    AbandonJob();
  };
  for (Stopwatch since_beat; !done_;) {
    std::vector<int> descriptors = {bell_.second.descriptor()};
    for (const FailureDetector& detector : detectors)
      std::ranges::copy(detector.descriptors(), std::back_inserter(descriptors));
    AwaitAny(descriptors, tick_s_ - since_beat.seconds());

    // All links are read first: a rank that wakes from a stop must end before it says anything.
    for (FailureDetector& detector : detectors) detector.Listen(leaving_);
    if (std::ranges::any_of(detectors, &FailureDetector::told_to_end)) end();
    if (const double passed = since_beat.seconds(); passed >= tick_s_) {
      since_beat = {};
      for (FailureDetector& detector : detectors) detector.Beat(std::min(passed, 2 * tick_s_));
    }
    for (FailureDetector& detector : detectors) {
      const std::optional<Diagnosis> diagnosis = detector.Diagnose();
      if (!diagnosis) continue;
      alarm(kSecondsToReport);  // the log and the disk may hang too
      Log(diagnosis->report);
      listener_(*diagnosis);
      end();
    }
    // An orphan leaves the monitors time to report its parents' death.
    const auto has_lost_monitor = [&](const FailureDetector& detector) {
      const bool orphaned = !detector.linked() && !leaving_;
      return detector.unheard() >=
             (orphaned ? std::min<double>(timeout_s_, kSecondsToReport) : timeout_s_);
    };
    if (std::ranges::all_of(detectors, has_lost_monitor)) {
      alarm(kSecondsToReport);
      Log(Cat("rank ", world_.rank(), " on ", cpu::HostName(),
              " has lost rank 0 and its deputy, and ends"));
      AbandonJob();
    }
  }
}

}  // namespace lockstep
