#include "train/slow_paths.h"

#include <algorithm>

#include "core/log.h"
#include "kernels/attention.h"
#include "kernels/matmul.h"

namespace lockstep {

void NameSlowPaths(const Job& job, const Program& program) {
  if (job.device() != DeviceKind::kCuda) return;
  const Model& model = job.model;
  if (!kernels::SuitsCudnn(job.dtype(), static_cast<int>(model.head_dim), 0)) {
    Log("attention uses the plain kernel, which is slow; cuDNN's needs bf16, no attention dropout, "
        "and a head_dim that is a multiple of 8 up to 128");
  }
  const bool aligned =
      model.hidden % 8 == 0 && model.Largest(Axis::kExpertFfn) % (8 * job.mesh.expert_tensor) == 0;
  if (!model.routers.empty() && (job.dtype() != DType::kBf16 || !aligned)) {
    Log("experts are multiplied one by one, which is slow; Hopper's grouped products need bf16, "
        "and widths that are multiples of 8 on each rank");
  }
  const auto is_emulated = [](const Instruction& instruction) {
    const auto product = instruction.As<kernels::Matmul>();
    return product && product->IsEmulated(DeviceKind::kCuda);
  };
  if (job.fp8() && std::ranges::any_of(program[kGradients], is_emulated)) {
    Log("some FP8 products go through bf16, which is slow; FP8's own need widths and a count of "
        "tokens that are multiples of 16 on each rank");
  }
}

}  // namespace lockstep
