#include "compiler/nominal_cost.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

// The FLOPs in the time of a byte in memory, within a node and between nodes, and of a launch. Only
// ratios matter, so round figures serve: 600 TFLOP/s, 3,000, 400 and 50 GB/s and 5 µs for a GPU,
// and 100 GFLOP/s, 10, 4 and 0.5 GB/s and 2 µs for a CPU.
struct Roofline {
  double memory;
  double within;
  double between;
  double launch;
};
constexpr Roofline kGpuRoofline = {200, 1500, 12000, 3e9};
constexpr Roofline kCpuRoofline = {10, 25, 200, 2e5};
constexpr double kLaunchesOfAMessage = 3;

const Roofline& RooflineOf(const Job& job) {
  return job.device() == DeviceKind::kCuda ? kGpuRoofline : kCpuRoofline;
}

struct Spread {
  double nodes;
  double local;  // members on each
};

// How the first group of that kind lies on the nodes.
Spread SpreadOf(Group group, const Job& job) {
  const int members = job.mesh.GroupsOf(0)[group].size;
  int stride = 1;  // as far as it matters
  while (stride < std::min(job.hardware.ranks_per_node, job.mesh.ranks()) &&
         job.mesh.GroupsOf(stride)[group].leader != 0)
    ++stride;
  const int local = std::clamp(job.hardware.ranks_per_node / stride, 1, members);
  return {static_cast<double>(members) / local, static_cast<double>(local)};
}

}  // namespace

double NominalKernelCost(const Instruction& kernel, const Buffers& buffers, const Job& job) {
  const Roofline& device = RooflineOf(job);
  if (!kernel.kernel) return device.launch;
  const bool twice_as_fast =
      job.device() == DeviceKind::kCuda && IsFp8(kernel.operands[0].tensor.dtype);
  return device.launch + std::hypot(kernel.kernel->flops() / (twice_as_fast ? 2 : 1),
                                    device.memory * kernel.LikelyBytes(buffers));
}

bool CrossesNodes(Group group, const Job& job) { return SpreadOf(group, job).nodes > 1; }

double NominalCollectiveCost(const Instruction& communication, const Buffers& buffers,
                             const Job& job) {
  const Roofline& device = RooflineOf(job);
  const auto [nodes, local] = SpreadOf(communication.group, job);
  const double members = nodes * local;
  double bytes = communication.LikelyBytes(buffers);
  if (communication.collective != Collective::kSendRecv) bytes *= 1 - 1 / members;
  if (communication.collective == Collective::kAllReduce) bytes *= 2;
  // A ring leaves a node by all its members' links.
  const double links = communication.collective < Collective::kAllToAll ? local : 1;
  return kLaunchesOfAMessage * device.launch +
         bytes * std::max(device.within, nodes > 1 ? device.between / links : 0);
}

double NominalHandoverCost(int64_t bytes, const Job& job) {
  const Roofline& device = RooflineOf(job);
  return kLaunchesOfAMessage * device.launch + static_cast<double>(bytes) * device.between;
}

}  // namespace lockstep
