#include "dist/watchdog/heartbeat_channel.h"

#include <atomic>
#include <future>
#include <iterator>
#include <random>

#include "core/device/cpu/host.h"
#include "core/stopwatch.h"

namespace lockstep {
namespace {

constexpr double kSecondsToConnect = 20;

// Accepts each rank's link, which says "SECRET RANK HOST". Empty unless all come in time.
std::vector<WatchedRank> AcceptAll(const Listener& listener, const std::string& secret, int ranks,
                                   const std::atomic<bool>& given_up) {
  std::vector<WatchedRank> watched(ranks);
  std::vector<Link> strangers;
  int missing = ranks;
  for (const Stopwatch watch; missing > 0;) {
    if (given_up || watch.seconds() > 2 * kSecondsToConnect) return {};
    std::vector<int> descriptors = {listener.descriptor()};
    for (const Link& link : strangers) descriptors.push_back(link.descriptor());
    AwaitAny(descriptors, 0.1);
    for (Link link; (link = listener.Accept()).open();) strangers.push_back(std::move(link));
    for (Link& link : strangers) {
      const std::vector<std::string> lines = link.Receive();
      if (lines.empty()) continue;
      WatchedRank peer = {.rank = -1, .link = std::move(link)};
      std::string word;
      std::istringstream(lines[0]) >> word >> peer.rank >> peer.host;
      if (word != secret || peer.rank < 0 || peer.rank >= ranks) continue;
      watched[peer.rank] = std::move(peer);
      --missing;
    }
    std::erase_if(strangers, [](const Link& link) { return !link.open(); });
  }
  return watched;
}

}  // namespace

std::optional<HeartbeatChannel> HeartbeatChannel::Form(const World& world, int monitor) {
  std::optional<Listener> listener;
  std::atomic<bool> given_up = false;
  std::future<std::vector<WatchedRank>> accepted;
  std::string invitation;
  if (world.rank() == monitor) {
    std::random_device random;
    const std::string secret = Cat(std::hex, random(), random(), random(), random());
    invitation = Cat(secret, " ", listener.emplace().port(), " ", cpu::HostName(), " ",
                     Join(OwnAddresses(), " "));
    accepted = std::async(std::launch::async, AcceptAll, std::cref(*listener), secret, world.size(),
                          std::cref(given_up));
  }

  std::istringstream words(world.Broadcast(invitation, monitor));
  std::string secret;
  std::string host;
  int port = 0;
  words >> secret >> port >> host;
  const std::vector<std::string> addresses(std::istream_iterator<std::string>(words), {});
  HeartbeatChannel channel;
  if (host == cpu::HostName())
    channel.to_monitor = Link::Connect({"127.0.0.1"}, port, kSecondsToConnect);
  if (!channel.to_monitor.open())
    channel.to_monitor = Link::Connect(addresses, port, kSecondsToConnect);
  channel.to_monitor.Send(Cat(secret, " ", world.rank(), " ", cpu::HostName()));

  given_up = world.Any(!channel.to_monitor.open());
  if (accepted.valid()) channel.watched = accepted.get();
  if (world.Max(std::ssize(channel.watched)) == 0 || given_up) return std::nullopt;
  return channel;
}

HeartbeatChannel HeartbeatChannel::Alone(int rank) {
  auto [near, far] = Link::Pair();
  HeartbeatChannel channel = {std::move(near)};
  channel.watched.push_back({rank, cpu::HostName(), std::move(far)});
  return channel;
}

}  // namespace lockstep
