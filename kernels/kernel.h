#pragma once

#include <cstdint>
#include <tuple>
#include <utility>

#include "core/device/device.h"
#include "core/portable.h"
#include "core/tensor.h"
#include "kernels/traits.h"

// A kernel is a struct of its arguments, with:
//
//   kName        what listings call it
//   operands()   its In and Out fields, from which the compiler learns what it touches
//   LS_SCALARS   its other fields, which listings print
//   OnCpu        defined in kernels/cpu
//   OnCuda       defined in kernels/cuda
//                A kernel that is nothing but tasks has neither, and a line in task_kernels.h
//                One that only calls other kernels or the stream has OnAnyDevice in their place
//
// and, where they apply:
//
//   kTraits        its kind, and what passes may do with it
//   flops()        the work in its GEMMs
//   extra_bytes()  what it moves beyond one pass over each operand; or bytes(), in all
//   Choose(Target)        which of several implementations runs, and why: a pure function, which
//                         the launch, the next two and the slow-path warning all read
//   PricingOn(Target)     the kind and the speed of that implementation, if kTraits cannot say
//   ScratchBytes(Target)  the most it asks of Stream::Scratch. Hopper's GEMMs and the portable ones
//                         get the same room, but attention needs less with CUTLASS than without
//
// Some also have an optional `amax` or `sums`, and then do the work of a ComputeAmax or a ColumnSum
// of their result() as they write it.
//
// Activations and weights are f32 or bf16; arithmetic, statistics and weight gradients are f32.
namespace lockstep::kernels {

// Lists the fields of a kernel, or of a struct among its arguments, that are no tensors.
#define LS_SCALARS(...) \
  auto scalars() const { return std::pair(#__VA_ARGS__, std::tie(__VA_ARGS__)); }

// A tensor that the kernel only reads.
struct In : Tensor {
  In() = default;
  LS_PORTABLE In(const Tensor& tensor) : Tensor(tensor) {}
};

// A tensor that the kernel writes, and may read.
struct Out : Tensor {
  Out() = default;
  Out(const Tensor& tensor) : Tensor(tensor) {}
};

template <class Kernel>
void TasksOnCpu(const Kernel& kernel);
template <class Kernel>
void TasksOnCuda(Stream& stream, const Kernel& kernel);

template <class Kernel>
void Launch(Stream& stream, const Kernel& kernel) {
  if constexpr (requires { kernel.OnAnyDevice(stream); }) {
    kernel.OnAnyDevice(stream);
  } else if constexpr (requires { kernel.OnCpu(stream); }) {
    if constexpr (kWithCuda) {
      if (stream.device().kind() == DeviceKind::kCuda) return kernel.OnCuda(stream);
    }
    kernel.OnCpu(stream);
  } else {
    if constexpr (kWithCuda) {
      if (stream.device().kind() == DeviceKind::kCuda) return TasksOnCuda(stream, kernel);
    }
    TasksOnCpu(kernel);
  }
}

}  // namespace lockstep::kernels
