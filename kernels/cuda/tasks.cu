#include "kernels/cuda/team.cuh"
#include "kernels/kernel.h"

namespace lockstep::kernels {

template <class Kernel>
void TasksOnCuda(Stream& stream, const Kernel& kernel) {
  if constexpr (requires { kernel.elements(); }) {
    ForEachPack<1>(stream, kernel.elements(), kernel);
  } else {
    constexpr bool kIsABlock = requires { Kernel::kTeamIsABlock; };
    LaunchTasks<std::conditional_t<kIsABlock, Block, Warp>>(stream, kernel);
  }
}

}  // namespace lockstep::kernels

#define LS_ENTRY(Kernel) template void TasksOnCuda(Stream&, const Kernel&);
#include "kernels/task_kernels.h"
