#include "runtime/cuda_graphs.h"

#include <algorithm>

namespace lockstep {
namespace {

// An H100 does so many FLOPs, or moves so many bytes, in 40 µs. Kernels that take longer on average
// hide their own launches.
constexpr double kFlopsOfAShortKernel = 2.4e10;
constexpr double kBytesOfAShortKernel = 1.2e8;
constexpr size_t kShortestRun = 4;
constexpr size_t kLongestRun = 256;
// Graphs take the driver's memory, which no plan counts. So they have a limit, and need some spare.
constexpr size_t kMostKernels = 1 << 17;
constexpr int64_t kLeastFreeBytes = int64_t{2} << 30;

bool NeedsTheHost(const Instruction& i, const Buffers& buffers, const Target& target) {
  const auto on_host = [&](const Operand& o) {
    return buffers[o.tensor.buffer].role == Role::kCounts;
  };
  return i.communicates() || std::ranges::any_of(i.operands, on_host) ||
         i.kernel->PricingOn(target, i.operands).host_waits;
}

}  // namespace

std::vector<std::span<const Instruction>> RunsOfShortKernels(const Routine& routine,
                                                             const Buffers& buffers,
                                                             const Target& target) {
  std::vector<std::span<const Instruction>> runs;
  for (size_t begin = 0, end = 0; begin < routine.size(); begin = end = std::max(end, begin + 1)) {
    double in_short_kernels = 0;
    for (; end < std::min(routine.size(), begin + kLongestRun); ++end) {
      const Instruction& i = routine[end];
      if (NeedsTheHost(i, buffers, target) || (end > begin && !i.after.empty())) break;
      in_short_kernels += std::max(i.kernel->flops() / kFlopsOfAShortKernel,
                                   i.LikelyBytes(buffers) / kBytesOfAShortKernel);
    }
    if (end - begin >= kShortestRun && in_short_kernels < static_cast<double>(end - begin))
      runs.emplace_back(&routine[begin], end - begin);
  }
  return runs;
}

void CudaGraphs::Begin(const Routine& routine) {
  if (!program_.cuda_graphs || !stream_.target().cuda() ||
      std::ranges::count(program_.routines(), &routine) == 0 || ++times_[&routine] != 2)
    return;
  for (const auto run : RunsOfShortKernels(routine, program_.buffers, stream_.target())) {
    kernels_ += run.size();
    if (kernels_ <= kMostKernels) graphs_[run.data()] = {run};
  }
}

size_t CudaGraphs::Replay(const Instruction& first, const Launch& launch) {
  const auto found = graphs_.find(&first);
  if (found == graphs_.end()) return 0;
  Graph& graph = found->second;
  if (graph.scratch_bytes != stream_.own_scratch_bytes()) {
    if (stream_.device().FreeBytes() < kLeastFreeBytes) {
      graphs_.erase(found);
      return 0;
    }
    graph.replay = stream_.Capture([&] { std::ranges::for_each(graph.run, launch); });
    graph.scratch_bytes = stream_.own_scratch_bytes();
  }
  graph.replay();
  return graph.run.size();
}

}  // namespace lockstep
