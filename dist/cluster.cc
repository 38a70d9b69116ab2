#include "dist/cluster.h"

#include <array>
#include <map>
#include <numeric>

#include "core/bytes.h"
#include "core/device/cpu/host.h"
#include "core/device/gpu_support.h"
#include "dist/topology/placement.h"

namespace lockstep {

StatusOr<Cluster> Cluster::Join(const Settings& settings, const World& launched) {
  Place own = {.launched_as = launched.rank(), .node = launched.node(), .host = cpu::HostName()};
  const auto switches = launched.Agree(SwitchesAbove(own.host, settings.parallel.switches));
  LS_ASSIGN(own.switches, Within("parallel.switches", switches));
  const bool cpu_only = settings.run.device == DeviceChoice::kCpu;
  LS_TRY(launched.Agree(cpu_only ? OkStatus() : CheckDriver()));
  LS_ASSIGN(auto device, OpenDevice(settings.run, launched, own));
  LS_TRY(launched.Agree(CheckGpu(*device)));

  // The first rank stays the first, so the root stays the root.
  std::vector<Place> places;
  for (const std::string& text : launched.Gather(ToJson(own)))
    places.push_back(PlaceFromJson(text));
  Arrange(places, settings.parallel.ranks_per_node);
  using Seat = std::array<int, 2>;         // a rank and its node
  std::vector<Seat> seats(places.size());  // by launched rank
  std::map<int, int> sizes;
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    seats[places[rank].launched_as] = {rank, places[rank].node};
    ++sizes[places[rank].node];
  }
  int common = 0;
  for (const auto& [node, size] : sizes) common = std::gcd(common, size);

  seats = RowsOfBytes<Seat>(launched.Broadcast(std::string(BytesOfRows<Seat>(seats))));
  const auto [rank, node] = seats[launched.rank()];
  return Cluster{launched.Rearranged(rank, node), std::move(device), std::move(places),
                 static_cast<int>(launched.Max(common))};
}

}  // namespace lockstep
