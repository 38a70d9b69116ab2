#include "compiler/nominal_cost.h"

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

}  // namespace

double NominalKernelCost(const Instruction& kernel, const Buffers& buffers, const Job& job) {
  const Roofline& device = RooflineOf(job);
  if (!kernel.kernel) return device.launch;
  const bool twice_as_fast =
      job.device() == DeviceKind::kCuda && IsFp8(kernel.operands[0].tensor.dtype);
  return device.launch + std::hypot(kernel.kernel->flops() / (twice_as_fast ? 2 : 1),
                                    device.memory * kernel.LikelyBytes(buffers));
}

bool CrossesNodes(Group group, const Job& job) {
  const Mesh& mesh = job.mesh;
  int span = mesh.ranks();  // of neighbouring ranks, among which the group lies
  if (group == Group::kTensor || group == Group::kKeyValue) span = mesh.tensor;
  if (group == Group::kContext) span = mesh.tensor * mesh.context;
  if (group == Group::kExpertsWithin) span = mesh.experts_within;
  return job.hardware.ranks_per_node % span != 0;
}

double NominalMessageCost(double bytes, bool crosses_nodes, const Job& job) {
  const Roofline& device = RooflineOf(job);
  return kLaunchesOfAMessage * device.launch +
         bytes * (crosses_nodes ? device.between : device.within);
}

}  // namespace lockstep
