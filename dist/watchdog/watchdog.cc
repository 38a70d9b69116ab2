#include "dist/watchdog/watchdog.h"

#include <unistd.h>

#include <algorithm>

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
  std::vector<HeartbeatChannel> channels;
  if (world.size() > 1) {
    for (const int monitor : {0, ChooseDeputy(world)}) {
      std::optional<HeartbeatChannel> channel = HeartbeatChannel::Form(world, monitor);
      if (!channel) break;
      channels.push_back(*std::move(channel));
    }
    if (channels.empty() && world.is_root()) {
      Log("warning: not all ranks can reach rank 0 over TCP, so a job that hangs will end without "
          "naming the rank at fault");
    }
  }
  if (channels.empty()) channels.push_back(HeartbeatChannel::Alone(world.rank()));

  std::vector<Link> links;
  for (HeartbeatChannel& channel : channels) {
    const bool is_deputy = !links.empty();
    links.push_back(std::move(channel.to_monitor));
    if (channel.watched.empty()) continue;
    const double patience = timeout_s * (is_deputy ? kDeputysPatience : kRootsPatience);
    threads_.emplace_back(&Watchdog::Monitor, this,
                          FailureDetector(std::move(channel.watched), patience, is_deputy));
  }
  threads_.emplace_back(&Watchdog::Answer, this, std::move(links));
  threads_.emplace_back(&Watchdog::Look, this);
}

Watchdog::~Watchdog() {
  leaving_ = true;
  world_.Sum(0);  // no link closes before all expect that
  done_ = true;
  bell_.first.Send("");
}

void Watchdog::Enter(const std::string& activity, bool slow) {
  const std::scoped_lock lock(texts_);
  activity_ = slow ? kSlowWork + activity : activity;
}

void Watchdog::Follow(std::function<std::string()> detail) {
  const std::scoped_lock lock(following_);
  follow_ = std::move(detail);
}

// Polls this rank's position, on its own thread, since a call to the driver may hang with the GPU.
void Watchdog::Look() {
  while (AwaitAny({bell_.second.descriptor()}, kSecondsBetweenLooks).empty()) {
    const std::scoped_lock following(following_);
    std::string detail = follow_ ? follow_() : "";
    const std::scoped_lock texts(texts_);
    detail_ = std::move(detail);
  }
}

void Watchdog::Answer(std::vector<Link> links) {
  for (double silent = 0; !done_;) {
    std::vector<int> descriptors = {bell_.second.descriptor()};
    for (const Link& link : links) descriptors.push_back(link.descriptor());
    const Stopwatch watch;
    AwaitAny(descriptors, tick_s_);
    silent += std::min(watch.seconds(), 2 * tick_s_);

    // All links are read first: a rank that wakes from a stop must end before it says anything.
    std::vector<const Link*> askers;
    for (Link& link : links) {
      const std::vector<std::string> lines = link.Receive();
      if (std::ranges::count(lines, kOrderToEnd) > 0) AbandonJob();
      if (!lines.empty()) askers.push_back(&link);
    }
    for (const Link* link : askers) {
      const std::scoped_lock lock(texts_);
      link->Send(detail_.empty() ? activity_ : Cat(activity_, ", ", detail_));
      silent = 0;
    }
    if (silent >= timeout_s_ || (!leaving_ && std::ranges::none_of(links, &Link::open))) {
      alarm(kSecondsToReport);
      Log(Cat("rank ", world_.rank(), " on ", cpu::HostName(),
              " has lost rank 0 and its deputy, and ends"));
      AbandonJob();
    }
  }
}

void Watchdog::Monitor(FailureDetector detector) {
  while (!done_) {
    detector.Round(tick_s_, bell_.second.descriptor());
    const std::optional<Diagnosis> diagnosis = detector.Diagnose(leaving_);
    if (!diagnosis) continue;
    alarm(kSecondsToReport);  // the log and the disk may hang too
    Log(diagnosis->report);
    listener_(*diagnosis);
    detector.EndOthers(world_.rank());
    AbandonJob();
  }
}

}  // namespace lockstep
