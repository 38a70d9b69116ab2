#include "dist/collectives/node_map.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace lockstep {
namespace {

// Nominal figures, for TCP on 25 Gb/s Ethernet between nodes and shared memory within them.
constexpr double kNetworkLatency = 20e-6;  // seconds a message
constexpr double kNetworkBandwidth = 3e9;  // bytes a second, for a whole node
constexpr double kLocalLatency = 1e-6;
constexpr double kLocalBandwidth = 10e9;
constexpr double kHandOver = 50e-6;  // between threads, twice a collective

}  // namespace

NodeMap::NodeMap(const std::vector<int64_t>& node_of_member) {
  std::map<int64_t, int> indices;
  std::vector<int> sizes;
  for (const int64_t id : node_of_member) {
    const auto [entry, is_new] = indices.try_emplace(id, static_cast<int>(sizes.size()));
    if (is_new) sizes.push_back(0);
    seats.push_back({entry->second, sizes[entry->second]++});
  }
  nodes = static_cast<int>(sizes.size());
  rails = std::ranges::min(sizes);
  largest = std::ranges::max(sizes);
  for (const int64_t size : sizes) near_pairs += size * (size - 1);
}

bool PrefersHierarchical(Collective collective, int64_t bytes, const NodeMap& map) {
  const auto n = static_cast<double>(bytes);
  const auto members = static_cast<double>(map.seats.size());
  const double nodes = map.nodes;
  const double local = 2 * kHandOver + 2 * std::log2(map.largest) * kLocalLatency;
  if (collective == Collective::kAllToAll) {
    // Equal bytes cross nodes: the hierarchical way has fewer messages, the flat one fewer copies.
    return local + 3 * n / kLocalBandwidth + (nodes - 1) * kNetworkLatency <
           (members - map.rails) * kNetworkLatency;
  }
  // The flat algorithm is given the latency of a tree and the bytes of a ring, each at its best.
  const double passes = collective == Collective::kAllReduce ? 2 : 1;
  const double flat =
      std::log2(members) * kNetworkLatency + passes * n * (1 - 1 / members) / kNetworkBandwidth;
  const double across =
      std::log2(nodes) * kNetworkLatency + passes * n * (1 - 1 / nodes) / kNetworkBandwidth;
  return local + std::max(across, passes * n / kLocalBandwidth) < flat;
}

}  // namespace lockstep
