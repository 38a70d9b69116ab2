#include "dist/cluster.h"

#include <map>
#include <numeric>

#include "core/device/cpu/host.h"
#include "core/device/gpu_support.h"
#include "dist/topology/placement.h"

namespace lockstep {

StatusOr<Cluster> Cluster::Join(const Settings& settings, const World& launched) {
  Place own = {.launched_as = launched.rank(), .node = launched.node(), .host = cpu::HostName()};
  const auto switches = launched.Agree(SwitchesAbove(own.host, settings.parallel.switches));
  LS_TRY(Within("parallel.switches", switches.status()));
  own.switches = *switches;
  const bool cpu_only = settings.run.device == DeviceChoice::kCpu;
  LS_TRY(launched.Agree(cpu_only ? OkStatus() : CheckDriver()));
  LS_ASSIGN(auto device, OpenDevice(settings.run, launched, own));
  LS_TRY(launched.Agree(CheckGpu(*device)));

  // The first rank stays the first, so the root stays the root.
  std::vector<Place> places;
  for (const std::string& text : launched.Gather(ToJson(own)))
    places.push_back(PlaceFromJson(text));
  Arrange(places, settings.parallel.ranks_per_node);
  std::vector<std::string> seats(places.size());
  std::map<int, int> sizes;
  for (size_t rank = 0; rank < places.size(); ++rank) {
    seats[places[rank].launched_as] = Cat(rank, " ", places[rank].node);
    ++sizes[places[rank].node];
  }
  int common = 0;
  for (const auto& [node, size] : sizes) common = std::gcd(common, size);

  std::istringstream all(launched.Broadcast(lockstep::Join(seats, " ")));
  int rank = 0;
  int node = 0;
  for (int i = 0; i <= launched.rank(); ++i) all >> rank >> node;
  return Cluster{launched.Rearranged(rank, node), std::move(device), std::move(places),
                 static_cast<int>(launched.Max(common))};
}

}  // namespace lockstep
