#include "kernels/cpu/loops.h"
#include "kernels/kernel.h"

namespace lockstep::kernels {

template <class Kernel>
void TasksOnCpu(const Kernel& kernel) {
  RunTasks(kernel);
}

}  // namespace lockstep::kernels

#define LS_ENTRY(Kernel) template void TasksOnCpu(const Kernel&);
#include "kernels/task_kernels.h"
