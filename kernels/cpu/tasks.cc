#include "kernels/cpu/loops.h"
#include "kernels/kernel.h"

namespace lockstep::kernels {

template <class Kernel>
void TasksOnCpu(const Kernel& kernel) {
  static_assert(
      !requires(Stream & stream) { kernel.OnCpu(stream); }, "Launch would call that");
  if constexpr (requires { kernel.elements(); }) {
    const Tensor shape = kernel.elements();
    ParallelFor(shape.rows, [&](int64_t row) {
      for (int64_t col = 0; col < shape.cols; ++col) kernel(row, col);
    });
  } else {
    RunTasks(kernel);
  }
}

}  // namespace lockstep::kernels

#define LS_ENTRY(Kernel) template void TasksOnCpu(const Kernel&);
#include "kernels/task_kernels.h"
