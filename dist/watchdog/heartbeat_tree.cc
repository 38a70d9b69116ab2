#include "dist/watchdog/heartbeat_tree.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <iterator>
#include <random>
#include <sstream>

#include "core/device/cpu/host.h"
#include "core/stopwatch.h"
#include "dist/topology/interfaces.h"

namespace lockstep {
namespace {

constexpr double kSecondsToConnect = 20;

// Accepts each child's link, which says "SECRET RANK HOST". False unless all come in time.
bool AcceptAll(const Listener& listener, const std::string& secret,
               std::vector<HeartbeatTree::Child>& children, const std::atomic<bool>& given_up) {
  const auto is_linked = [](const HeartbeatTree::Child& child) { return child.link.open(); };
  std::vector<Link> strangers;
  for (const Stopwatch watch; !std::ranges::all_of(children, is_linked);) {
    if (given_up || watch.seconds() > 3 * kSecondsToConnect) return false;
    std::vector<int> descriptors = {listener.descriptor()};
    for (const Link& link : strangers) descriptors.push_back(link.descriptor());
    AwaitAny(descriptors, 0.1);
    for (Link link; (link = listener.Accept()).open();) strangers.push_back(std::move(link));
    for (Link& link : strangers) {
      const std::vector<std::string> lines = link.Receive();
      if (lines.empty()) continue;
      Link greeted = std::move(link);
      std::string word;
      std::string host;
      int rank = -1;
      std::istringstream(lines[0]) >> word >> rank >> host;
      const auto child =
          std::ranges::find(children, rank, [](const auto& c) { return c.subtree.first; });
      if (word == secret && child != children.end())
        *child = {child->subtree, host, std::move(greeted)};
    }
    std::erase_if(strangers, [](const Link& link) { return !link.open(); });
  }
  return true;
}

// Answers an invitation, which says "SECRET PORT HOST ADDRESS...".
Link Dial(const std::string& invitation, int rank) {
  std::istringstream words(invitation);
  std::string secret;
  std::string host;
  int port = 0;
  words >> secret >> port >> host;
  std::vector<std::string> addresses(std::istream_iterator<std::string>(words), {});
  // An address that this host has too, such as docker0's, would lead back here.
  for (const Interface& own : OwnInterfaces()) std::erase(addresses, own.address);
  // Hosts that differ only in name, such as containers, may share one network stack.
  if (addresses.empty()) addresses = {"127.0.0.1"};
  Link link;
  if (host == cpu::HostName()) link = Link::Connect({"127.0.0.1"}, port, kSecondsToConnect);
  if (!link.open()) link = Link::Connect(addresses, port, kSecondsToConnect);
  link.Send(Cat(secret, " ", rank, " ", cpu::HostName()));
  return link;
}

}  // namespace

std::vector<Subtree> Subtree::Branches(int job_ranks) const {
  const int count = std::min(ranks - 1, kHeartbeatFanOut);
  const auto start = [&](int branch) { return 1 + (ranks - 1) * branch / count; };
  std::vector<Subtree> branches(count);
  for (int i = 0; i < count; ++i)
    branches[i] = {(first + start(i)) % job_ranks, start(i + 1) - start(i)};
  return branches;
}

std::optional<HeartbeatTree> HeartbeatTree::Form(const World& world, int monitor) {
  HeartbeatTree tree = {{monitor, world.size()}};
  const auto has_this_rank = [&](const Subtree& subtree) {
    return (world.rank() - subtree.first + world.size()) % world.size() < subtree.ranks;
  };
  int parent = -1;
  while (tree.own.first != world.rank()) {
    parent = tree.own.first;
    const std::vector<Subtree> branches = tree.own.Branches(world.size());
    tree.own = *std::ranges::find_if(branches, has_this_rank);
  }
  for (const Subtree& branch : tree.own.Branches(world.size()))
    tree.children.push_back({branch, "", Link()});

  std::optional<Listener> listener;
  std::atomic<bool> given_up = false;
  std::future<bool> accepted;
  if (!tree.children.empty()) {
    std::random_device random;
    const std::string secret = Cat(std::hex, random(), random(), random(), random());
    std::string invitation = Cat(secret, " ", listener.emplace().port(), " ", cpu::HostName());
    for (const Interface& own : OwnInterfaces()) invitation += " " + own.address;
    for (const Child& child : tree.children) world.Send(invitation, child.subtree.first);
    accepted = std::async(std::launch::async, AcceptAll, std::cref(*listener), secret,
                          std::ref(tree.children), std::cref(given_up));
  }
  if (parent >= 0) tree.parent = Dial(world.Receive(parent), world.rank());

  given_up = world.Any(tree.parent && !tree.parent->open());
  const bool all_came = !accepted.valid() || accepted.get();
  if (world.Any(given_up || !all_came)) return std::nullopt;
  return tree;
}

}  // namespace lockstep
